"""criteria.toml: the part of a metric that people edit. docs/criteria.md describes it."""

import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import regex
import tomli_w
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from steelyard.core.errors import InputError
from steelyard.metric_bank import registry
from steelyard.metric_bank.criteria import OVERALL, RATING, Criterion
from steelyard.metric_bank.custom import user_metrics
from steelyard.metric_bank.rules import Rule

FILE_NAME = "criteria.toml"
FORMAT_VERSION = 1
_HEADER = """\
# What this metric checks. Edit it, then apply the edits with: steelyard refit THIS_FOLDER YOUR_LABELS
#
# guidelines     what the judge is told about your raters; add, reword or delete lines
# [[criterion]]  name and question; optionally must_pass = true, levels = [worst, ..., best], weight = 0.2
# [[rule]]       name, and any of forbid or require (a pattern), max_words, valid_json = true, function
"""

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    name: Annotated[str, Field(min_length=1, max_length=60)]


class _CriterionEntry(_Entry):
    question: _Text
    must_pass: bool = False
    levels: list[_Text] = []
    weight: Annotated[float, Field(ge=0, le=1)] | None = None


class _RuleEntry(_Entry):
    forbid: Annotated[str, Field(min_length=1)] | None = None
    require: Annotated[str, Field(min_length=1)] | None = None
    max_words: Annotated[int, Field(ge=0)] | None = None
    valid_json: bool = False
    function: _Text | None = None


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    format_version: int = FORMAT_VERSION
    guidelines: list[_Text] | None = None
    criterion: list[_CriterionEntry] = []
    rule: list[_RuleEntry] = []


@dataclass(frozen=True)
class CriteriaFile:
    criteria: Sequence[Criterion] = ()
    rules: Sequence[Rule] = ()
    guidelines: Sequence[str] | None = None  # None when the file does not mention them

    def says_the_same_as(self, other: "CriteriaFile") -> bool:
        """Apart from the order of criteria and rules. A file that does not mention guidelines leaves them alone."""
        mine, theirs = ({each.name: entry(each) for each in file.criteria} for file in (self, other))
        guided_alike = self.guidelines is None or list(self.guidelines) == list(other.guidelines or ())
        return mine == theirs and set(self.rules) == set(other.rules) and guided_alike

    def text(self) -> str:
        guidelines = {"guidelines": list(self.guidelines or ())}
        tables = [("criterion", entry(each)) for each in self.criteria] + [("rule", asdict(r)) for r in self.rules]
        parts = [tomli_w.dumps({"format_version": FORMAT_VERSION, **guidelines})]
        for kind, fields in tables:
            given = {
                key: value for key, value in fields.items() if value is not None and value is not False and value != ()
            }
            parts.append(f"[[{kind}]]\n{tomli_w.dumps(given)}")
        return "\n".join([_HEADER, *parts])


def entry(criterion: Criterion) -> dict[str, Any]:
    """All that the file says of a criterion."""
    return {key: getattr(criterion, key) for key in _CriterionEntry.model_fields}


def read_criteria(path: str | Path, *, check_functions: bool = True) -> CriteriaFile:
    """The file at `path`, or an `InputError` that names the place of its first mistake."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        given = _File.model_validate(tomllib.loads(text))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Give `criteria` a TOML file.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = " Put a pattern with backslashes in single quotes." if "\\" in str(error) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(f"{path}, {_place(text, first['loc'])}: {_problem(first)}") from error
    if given.format_version > FORMAT_VERSION:
        raise InputError(f"{path} has format {given.format_version}, newer than this Steelyard's. Upgrade it.")
    if mistake := next(iter(_mistakes(given, check_functions)), None):
        raise InputError(f"{path}, {_place(text, mistake[0])}: {mistake[1]}")
    guidelines = None if given.guidelines is None else [" ".join(line.split()) for line in given.guidelines]
    return CriteriaFile([*map(_criterion, given.criterion)], [Rule(**vars(rule)) for rule in given.rule], guidelines)


def _mistakes(given: _File, check_functions: bool) -> list[tuple[tuple[str | int, ...], str]]:
    found: list[tuple[tuple[str | int, ...], str]] = []
    seen, weight = {OVERALL.name, RATING.name}, 0.0
    bank = {card.name for card in registry.cards()}
    entries: list[tuple[str, int, Any]] = [
        (kind, *each) for kind in ("criterion", "rule") for each in enumerate(getattr(given, kind))
    ]
    for kind, number, each in entries:
        problems = {}
        if not regex.fullmatch(r"\w+", each.name):
            problems["name"] = f"{each.name!r} cannot be a name. Use letters, digits and underscores."
        if each.name.casefold() in seen or (kind == "criterion" and each.name in bank):
            problems["name"] = f"the name {each.name!r} is already in use. Give each a name of its own."
        seen.add(each.name.casefold())
        if kind == "rule":
            problems |= _rule_problems(each, check_functions)
        elif len(each.levels) == 1:
            problems["levels"] = "give at least two levels, worst first, or none."
        elif (weight := weight + (each.weight or 0.0)) > 1 + 1e-9:
            problems["weight"] = f"the weights add up to {weight:g}. They are shares, so keep their sum within 1."
        found += [((kind, number, key), problem) for key, problem in problems.items()]
    return found


def _rule_problems(rule: _RuleEntry, check_functions: bool) -> dict[str, str]:
    problems = {}
    if Rule(**vars(rule)) == Rule(rule.name):
        problems["name"] = "this rule tests nothing. Add forbid, require, max_words, valid_json or function."
    for key in ("forbid", "require"):
        try:
            regex.compile(pattern := getattr(rule, key) or "")
        except regex.error as error:
            problems[key] = f"the pattern is not a regular expression ({error})."
        if "\b" in pattern:  # TOML reads "\b" as a backspace, and the rule would never match
            problems[key] = r"in double quotes, \b is a backspace. Put the pattern in single quotes."
    if check_functions and rule.function and rule.function not in user_metrics():
        problems["function"] = f"{rule.function!r} is not registered. Register it with @steelyard.metric first."
    return problems


def _problem(error: Any) -> str:
    *outer, key = error["loc"]
    if error["type"] == "missing":
        return f"it has no {key}. Add one."
    if error["type"] != "extra_forbidden":
        return f"{error['msg'].replace('Input', f'{key}' if isinstance(key, str) else 'each entry')}."
    tables: dict[str, type[BaseModel]] = {"criterion": _CriterionEntry, "rule": _RuleEntry}
    known = list((tables[outer[0]] if outer else _File).model_fields)
    if key == "guidelines":
        return "guidelines must come before the first [[criterion]] or [[rule]]."
    close = "".join(f" Did you mean {name}?" for name in get_close_matches(key, known, n=1))
    return f"unknown key {key!r}.{close} The keys are {', '.join(known)}."


def _place(text: str, location: Sequence[str | int]) -> str:
    """The line of a key, or of its table's heading. TOML's parser keeps no positions."""
    lines, line = text.splitlines(), 0

    def starting(pattern: str, after: int) -> list[int]:
        return [n for n in range(after, len(lines)) if regex.match(rf"\s*{pattern}", lines[n])]

    kind, number, key = (*location, None, None)[:3]
    table = ""
    if isinstance(number, int) and number < len(headings := starting(rf"\[\[\s*{kind}\s*\]\]", 0)):
        line, table = headings[number], f" ({kind} {number + 1})"
    end = next(iter(starting(r"\[", line + 1)), len(lines)) if table else len(lines)
    keyed = starting(rf"[\[\"']*{regex.escape(str(key if table else kind))}\b", line)
    return f"line {next((n for n in keyed if n < end), line) + 1}{table}"


def _criterion(given: _CriterionEntry) -> Criterion:
    question, levels = " ".join(given.question.split()), tuple(" ".join(level.split()) for level in given.levels)
    about = question, "Written by the metric's owner.", "Only as clear as its wording."
    return Criterion(given.name, "user", question, *about, levels, must_pass=given.must_pass, weight=given.weight)
