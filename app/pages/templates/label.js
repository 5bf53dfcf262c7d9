"use strict";
const find = (id) => document.getElementById(id);
const FOLDED_CHARS = 600;
const PAUSE_MS = 400; // a key counts only if no other follows this soon, and a second click this soon does nothing
const LONGER_PAUSE_MS = 1000; // after a 1 that may become 10
let state = null;
let busy = false;
let typed = "";
let pause;

// Rated text only ever goes in through append, which makes it text.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function passage(title, text, foldable) {
  const body = element("p", "passage", text);
  body.dir = "auto";
  if (!foldable || text.length <= FOLDED_CHARS) return element("div", "turn", element("p", "speaker", title), body);
  const summary = element("summary", "speaker", `${title}: ${text.slice(0, 90).replace(/\s+/g, " ")}…`);
  return element("details", "turn", summary, body);
}

function call({ number, name, arguments: given }, caller, turns) {
  const rows = Object.entries(typeof given === "string" ? { arguments: given } : given).map(([key, value]) =>
    element("p", "passage", element("span", "soft", `${key}: `), value));
  const results = turns.filter(({ answers }) => answers === number).map(({ role, text }) =>
    element("div", "soft", passage(role.replace("tool", `result of ${name}`), text || "(empty)", true)));
  return element("div", "call", element("p", "speaker", `${caller} calls ${name}`), ...rows, ...results);
}

function turn({ role, text, calls }, turns) {
  const background = role === "system" || role.startsWith("tool");
  const said = text || !calls.length ? [passage(role, text || "(empty)", background)] : [];
  return element("div", background ? "soft" : role, ...said, ...calls.map((made) => call(made, role, turns)));
}

function side(turns, place, sides) {
  const title = sides.length > 1 ? [element("h2", "", "AB"[place])] : [];
  return element("section", "box side", ...title, ...turns.filter(({ answers }) => !answers).map((one) => turn(one, turns)));
}

function choiceButtons() {
  const buttons = state.choices.map(({ value, text, keys }) => {
    const button = element("button", "", text, ...(keys[0] === text ? [] : [" ", element("kbd", "", keys[0].toUpperCase())]));
    button.value = value;
    onClick(button, () => answer(value, PAUSE_MS));
    return button;
  });
  return isNumeric() ? [element("span", "soft", "Worst"), ...buttons, element("span", "soft", "Best")] : buttons;
}

const isNumeric = () => state.choices[0].text === state.choices[0].keys[0];
const draftName = () => `comment ${state.file} ${state.rater} ${state.question?.key}`;
const saveDraft = () => localStorage.setItem(draftName(), find("comment").value);

function show(next) {
  state = next;
  const { question, labelled, left, skipped, rater } = state;
  find("progress").textContent = `${rater && `${rater}: `}${labelled} rated, ${left} left${skipped ? `, ${skipped} skipped` : ""}`;
  find("returned").hidden = left > 0 || !skipped;
  find("returned").textContent = `Only the ones that you skipped remain. Rate them, or stop here: your answers are in ${state.file}.`;
  find("criterion").textContent = question?.criterion ? `Judge only ${question.criterion}` : "";
  find("shared").replaceChildren(...(question?.shared ?? []).map(({ title, text }) =>
    element("div", "box", passage(title, text, title === "Context"))));
  find("sides").replaceChildren(...(question?.sides.map(side) ?? [element("p", "box good", `All done. Your answers are in ${state.file}.`)]));
  find("question").classList.toggle("beside", question?.sides.length === 1 && question.shared.length > 0);
  find("choices").replaceChildren(...(question ? choiceButtons() : []));
  find("comment").value = localStorage.getItem(draftName()) ?? state.comment;
  if (state.comment) saveDraft(); // the server forgets an undone comment when it stops
  find("revealed").textContent = "";
  find("status").textContent = state.range ? `Type any number from ${state.range[0]} to ${state.range[1]}.` : "";
  find("shared").scrollTo(0, 0);
  window.scrollTo(0, 0);
}

function setBusy(value) {
  busy = value;
  for (const button of find("choices").children) button.disabled = busy;
  find("comment").disabled = find("skip").disabled = busy || !state?.question;
  find("undo").disabled = busy || !state?.can_undo;
}

function report(problem) {
  Object.assign(find("problem"), { hidden: !problem, textContent: problem });
}

async function ask(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server is not answering. Run the same steelyard label command again, then answer once more.");
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { stale: response.status === 409 });
  return reply;
}

// The page moves on only once the server has the answer on disk, and not before `leastMs` have passed.
async function act(path, body, leastMs = 0) {
  if (busy) return false;
  forgetTyped();
  setBusy(true);
  try {
    const [next] = await Promise.all([ask(path, body), new Promise((resolve) => setTimeout(resolve, leastMs))]);
    if (path === "/answer") localStorage.removeItem(draftName());
    show(next);
    report("");
    return true;
  } catch (error) {
    if (error.stale) show(await ask("/state"));
    report(body ? `Not saved. ${error.message}` : error.message);
    return false;
  } finally {
    highlight(null);
    setBusy(false);
  }
}

async function answer(value, leastMs) {
  const key = state?.question?.key;
  if (!key || busy) return;
  const saving = act("/answer", { key, value, comment: find("comment").value }, leastMs);
  highlight(value);
  if (!(await saving)) return;
  const shown = state;
  const saved = state.choices.find((choice) => choice.value === value)?.text ?? value;
  find("status").prepend(value === null ? "Skipped. It returns at the end. " : `Saved: ${saved}. `);
  const { text } = await ask("/reveal", { key }).catch((error) => ({ text: error.message }));
  if (text && shown === state) find("revealed").textContent = text;
}

const undo = (leastMs) => state.can_undo && act("/undo", { last: state.last }, leastMs);

function highlight(value) {
  for (const button of find("choices").children) button.classList.toggle("picked", button.value === String(value));
}

// A button that kept the focus would be pressed again by Space, which people use to scroll.
function onClick(button, action) {
  button.onclick = (event) => {
    button.blur();
    if (event.detail < 2) action();
  };
}

function typedValue(text) {
  const [low, high] = state.range ?? [];
  if (/^-?\d*\.?\d+$/.test(text) && low <= Number(text) && Number(text) <= high) return Number(text);
  return state.choices.find(({ keys }) => keys.some((key) => key.toLowerCase() === text.toLowerCase()))?.value;
}

function forgetTyped() {
  clearTimeout(pause);
  typed = "";
  highlight(null);
}

function runTyped() {
  const text = typed.toLowerCase();
  const value = typedValue(text);
  forgetTyped();
  if (value !== undefined) answer(value);
  else if (text === "s") answer(null);
  else if (text === "u") undo();
  else if (text) report(`Nothing was saved: ${text} is not on the scale.`);
}

// Keys gather until a pause. If they turn out to be words, they become the comment.
function type(key) {
  clearTimeout(pause);
  typed += key;
  const value = typedValue(typed);
  if (value !== undefined || /^([su]|-?[\d.]*)$/i.test(typed)) {
    const mayGrow = state.range || typed === "-" || typedValue(`${typed}0`) !== undefined;
    highlight(value);
    find("status").textContent = `Typed: ${typed}`;
    pause = setTimeout(runTyped, mayGrow ? LONGER_PAUSE_MS : PAUSE_MS);
    return;
  }
  if (state.question) {
    find("comment").value = [find("comment").value, typed].filter(Boolean).join(" ");
    find("comment").focus();
    find("status").textContent = "Press Enter when the comment is done, then rate.";
    saveDraft();
  }
  forgetTyped();
}

onClick(find("skip"), () => answer(null, PAUSE_MS));
onClick(find("undo"), () => undo(PAUSE_MS));
find("comment").oninput = saveDraft;
find("comment").onfocus = forgetTyped;
document.addEventListener("keydown", (event) => {
  const { key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !state) return;
  if (event.target === find("comment")) {
    if (key === "Enter" || key === "Escape") find("comment").blur();
    return;
  }
  const isArrowVote = key.startsWith("Arrow") && typedValue(key) !== undefined;
  const isText = key.length === 1 && (key !== " " || typed);
  if (!(isArrowVote || isText || (typed && ["Enter", "Escape", "Backspace"].includes(key)))) return;
  event.preventDefault();
  if (busy || event.repeat) return;
  if (isArrowVote) answer(typedValue(key), PAUSE_MS);
  else if (key === "Enter") runTyped();
  else if (!isText) forgetTyped();
  else if (!typed && key.toLowerCase() === "c" && !event.shiftKey) find("comment").focus();
  else type(key);
});
act("/state");
