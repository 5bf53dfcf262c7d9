"""The files of one run: the kept pairs, every draw, and the transcripts of an agent that the store cannot replay."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from steelyard.core import journal
from steelyard.core.errors import InputError
from steelyard.core.pair_file import PairRecord, PairWriter, read_pair_file

KEPT = "kept"


def beside(out: Path, kind: str) -> Path:
    return out.with_name(f"{out.stem}.{kind}.jsonl")


def earlier_draws(out: Path, settings: Mapping[str, Any]) -> dict[str, list[PairRecord]]:
    """The draws of earlier runs by cell, without their text. Refuses files that other settings made."""
    if out.suffix.lower() != ".jsonl":
        raise InputError(f"The pairs are written as JSON lines. Give `out` a name such as {out.stem or 'pairs'}.jsonl.")
    draws: dict[str, dict[str, PairRecord]] = defaultdict(dict)
    for path in filter(Path.exists, (beside(out, "draws"), out)):
        for draw in read_pair_file(path):
            made_with = draw.provenance.get("settings", {})
            if changed := [name for name, value in settings.items() if made_with.get(name) != value]:
                raise InputError(
                    f"{path} was made with other settings ({changed[0]} was {made_with.get(changed[0])!r}, and is now "
                    f"{settings[changed[0]]!r}). Repeat those to resume it, or choose another `out`."
                )
            draws[draw.provenance["cell"]][draw.id] = _without_text(draw)
    return {cell: list(by_id.values()) for cell, by_id in draws.items()}


def _without_text(draw: PairRecord) -> PairRecord:
    return replace(draw, a="", b="", context="")


class PairFiles:
    """Safe for several threads, so long as each cell has one."""

    def __init__(self, out: Path, earlier: Mapping[str, list[PairRecord]]) -> None:
        self.draws: dict[str, list[PairRecord]] = dict(earlier)
        self._pairs, self._all = PairWriter(out), PairWriter(beside(out, "draws"))
        for draw in read_pair_file(self._all.path):  # a kill may have come between the two writes
            if draw.provenance["filter_outcome"] == KEPT and draw.id not in self._pairs.ids:
                self._pairs.write(draw)
        self.rollouts = journal.Journal(beside(out, "rollouts"), "messages")

    def add(self, cell: str, draw: PairRecord) -> None:
        self._all.write(draw)
        if draw.provenance["filter_outcome"] == KEPT:
            self._pairs.write(draw)
        self.draws[cell] = [*self.draws.get(cell, ()), _without_text(draw)]
