"""One record and a mapping, made into a `Row` or a `Pair`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from steelyard.core.reading.cells import ABSENT, CellError, as_key, as_passages, as_text, decoded, is_prose, lookup
from steelyard.core.reading.labels import read_score
from steelyard.core.reading.names import is_winner_first
from steelyard.core.reading.notes import listed
from steelyard.core.reading.options import ReadOptions
from steelyard.core.reading.transcripts import Turns, cell_text, read_transcript, transcript_in
from steelyard.core.reading.votes import Side, majority
from steelyard.core.rows import Message, Pair, Row

Fields = Mapping[str, Any]


def digest(text: str) -> str:
    return hashlib.blake2b(text.strip().encode("utf-8", "replace"), digest_size=8).hexdigest()


def default_group(*texts: str) -> str:
    """Rows with one input are one group. With no input, the next text that the row has stands in for it."""
    return next((digest(text) for text in texts if text.strip()), "")


def grouped(row: Row) -> Row:
    if row.group:
        return row
    turns = "".join(map(str, row.messages))
    return replace(row, group=default_group(row.input, row.context, row.output, turns, row.id))


def build_row(record: Fields, mapping: ReadOptions, position: str, **labelled: Any) -> Row:
    """`position` is the id of a row that has none. A row scored alone has no position, and needs no group."""
    rest = _shared_fields(record, mapping, position) | labelled
    reply = lookup(record, mapping.output) if mapping.output else ABSENT
    if mapping.messages and (turns := read_transcript(lookup(record, mapping.messages))):
        row = _conversation_row(record, mapping, turns, reply, rest)
        return grouped(row) if position else row
    asked = _input_text(record, mapping.input)
    # A string with no position is straight from a model, which must not be able to hide text from its judge in JSON.
    if is_prose(reply) or (not position and isinstance(reply, str)):
        replied = as_text(reply)
    elif len(turns := _listed_turns(record, mapping.input, reply)) > 2:
        return grouped(Row.from_messages(turns, last_reply=mapping.last_reply, **rest))
    else:
        asked, replied = _exchange(asked, reply, turns)
    if position and not rest.get("group"):
        rest["group"] = default_group(asked, rest.get("context", ""), replied, rest["id"])
    return Row(input=asked, output=replied, **rest)


def _shared_fields(record: Fields, mapping: ReadOptions, position: str) -> dict[str, Any]:
    found: dict[str, Any] = {"id": (mapping.id and as_key(lookup(record, mapping.id))) or position}
    if record.get("sampling") == "chosen":
        found["chosen"] = True
    if mapping.group:
        found["group"] = as_key(lookup(record, mapping.group))
    if mapping.context:
        found["context"] = "\n\n".join(text for name in mapping.context for text in as_passages(lookup(record, name)))
    if mapping.references:
        found["references"] = tuple(text for name in mapping.references for text in as_passages(lookup(record, name)))
    if mapping.score_columns:
        found["scores"] = {name: read_score(lookup(record, name)) for name in mapping.score_columns}
    return found


def _input_text(record: Fields, columns: Sequence[str]) -> str:
    cells = [lookup(record, name) for name in columns]
    texts = [
        as_text(cell) if is_prose(cell) else _prompt_text(transcript_in(cell)) or cell_text(cell) for cell in cells
    ]
    return "\n\n".join(filter(None, texts))


def _prompt_text(turns: Turns) -> str:
    return turns[0].content if len(turns) == 1 and turns[0].role == "user" else "\n".join(map(str, turns))


def _listed_turns(record: Fields, prompt_columns: Sequence[str], reply: Any) -> Turns:
    """A list of prompts beside an equally long list of replies is a conversation."""
    if len(prompt_columns) != 1 or not isinstance(replies := decoded(reply), list):
        return ()
    prompts = decoded(lookup(record, prompt_columns[0]))
    if not isinstance(prompts, list) or len(prompts) != len(replies) or not all(isinstance(p, str) for p in prompts):
        return ()
    said = zip(map(as_text, prompts), (_exchange("", reply)[1] for reply in replies), strict=True)
    return tuple(turn for asked, replied in said for turn in (Message("user", asked), Message("assistant", replied)))


def _exchange(asked: str, reply: Any, listed_turns: Turns = ()) -> tuple[str, str]:
    """The input and the output, where the output's cell may hold a message, several, or the whole conversation."""
    if not (turns := listed_turns or transcript_in(reply)):
        return asked, cell_text(reply)
    if len(turns) > 1 and all(turn.role in ("assistant", "tool") for turn in turns):
        return asked, "\n".join(map(str, turns))
    last = max((at for at, turn in enumerate(turns) if turn.role == "assistant"), default=len(turns))
    history = _prompt_text(turns[:last])
    history = history if listed_turns or asked in history else asked if history in asked else f"{asked}\n\n{history}"
    return history, Row.from_messages(turns, last_reply=True).output


def _conversation_row(record: Fields, mapping: ReadOptions, turns: Turns, reply: Any, rest: Fields) -> Row:
    if not any(turn.role == "user" for turn in turns) and (asked := _input_text(record, mapping.input)):
        system = tuple(turn for turn in turns if turn.role == "system")
        turns = (*system, Message("user", asked), *(turn for turn in turns if turn.role != "system"))
    row = Row.from_messages(turns, last_reply=mapping.last_reply, **rest)
    if reply is ABSENT:
        return row
    text = _exchange("", reply)[1]
    if turns[-1].role == "assistant" and text in ("", turns[-1].content, row.output):
        return row
    # The conversation is only the prompt, and the output column holds the reply to it.
    return Row.from_messages((*turns, Message("assistant", text)), last_reply=True, **rest)


def build_pair(record: Fields, mapping: ReadOptions, position: str, votes: Sequence[Side]) -> Pair:
    rest = _shared_fields(record, mapping, position)
    cells = [lookup(record, name or "") for name in (mapping.a, mapping.b)]
    a, b = _sides(record, mapping, cells, rest)
    asked = next((turn.content for turn in a.messages if turn.role == "user"), a.input)
    group = a.group or digest(asked or "".join(sorted((a.output, b.output))))
    preferred = majority(votes)
    if is_winner_first(mapping.a) and not mapping.preferred:
        # Were the winner always first, a judge that always says "first" would be perfect.
        swap = int(digest(a.output + b.output), 16) % 2
        a, b, preferred = (b, a, "b") if swap else (a, b, "a")
    return Pair(
        replace(a, group=group, id=f"{a.id}:a"),
        replace(b, group=group, id=f"{b.id}:b"),
        preferred,
        votes=tuple(votes) if len(votes) > 1 else (),
        group=group,
        id=a.id,
    )


def _sides(record: Fields, mapping: ReadOptions, cells: Sequence[Any], rest: Fields) -> list[Row]:
    prompt_columns = [mapping.messages] if mapping.messages else mapping.input
    asked = _input_text(record, prompt_columns)
    in_lists = [_listed_turns(record, prompt_columns, cell) for cell in cells]
    sides = [turns if len(turns) > 2 else transcript_in(cell) for cell, turns in zip(cells, in_lists, strict=True)]
    if not all(sides):
        return [
            replace(Row(*_exchange(asked, cell, turns)), **rest) for cell, turns in zip(cells, in_lists, strict=True)
        ]
    prompt = transcript_in(lookup(record, prompt_columns[0])) if len(prompt_columns) == 1 else ()
    prompt = prompt or ((Message("user", asked),) if asked else ())
    sides = [turns if any(turn.role == "user" for turn in turns) else prompt + turns for turns in sides]
    only_replies_differ = sides[0][:-1] == sides[1][:-1] and all(turns[-1].role == "assistant" for turns in sides)
    return [Row.from_messages(turns, last_reply=mapping.last_reply or only_replies_differ, **rest) for turns in sides]


def check_has_text(record: Fields, mapping: ReadOptions) -> None:
    """Refuse a record of some other kind. One that only leaves out an empty value is fine."""
    names = [*filter(None, (mapping.output, mapping.messages, mapping.a)), *mapping.input, *mapping.score_columns]
    if all(lookup(record, name) is ABSENT for name in names):
        raise CellError(
            f"the row has none of {listed(names)}, only {listed(record) or 'nothing'}. Correct or remove it; if its "
            "file holds only labels, give that with `labels_file`."
        )
