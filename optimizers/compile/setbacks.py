"""The rewrites that lost in a GEPA search. GEPA forgets them, so its writer would offer the same one again."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from steelyard.programs.judging.items import shorten

REMEMBERED = 4
_PROMPT_CHARS, _OUTPUT_CHARS = 1200, 300


class Setbacks:
    """A callback for GEPA."""

    def __init__(self) -> None:
        self._lost: list[tuple[Mapping[str, str], str]] = []  # instructions by predictor, and how they did
        self._tried: Mapping[str, str] = {}
        self._scores: list[float] = []  # the mean of each minibatch
        self._worst = ""
        self._best = 0.0
        self._leader: Mapping[str, str] = {}

    def told(self, predictor: str, current: str) -> str:
        """What to tell the writer who is to change that predictor's `current` instruction."""
        accounts = [
            f"<earlier_rewrite>\n{shorten(tried[predictor], _PROMPT_CHARS)}\n</earlier_rewrite>\n{outcome}"
            for tried, outcome in self._lost
            if predictor in tried
        ]
        opening = "These earlier rewrites were no better. Work out why, and try a change of another kind."
        told = [opening, *accounts[-REMEMBERED:]] if accounts else []
        if (best := self._leader.get(predictor, current)) != current:
            told.append(f"The best instruction so far is:\n<best>\n{shorten(best, _PROMPT_CHARS)}\n</best>")
        return "\n\n".join(told)

    def on_proposal_end(self, event: Mapping[str, Any]) -> None:
        self._tried = event["new_instructions"]

    def on_evaluation_end(self, event: Mapping[str, Any]) -> None:
        self._scores.append(fmean(event["scores"]))
        self._worst = _worst_output(event["trajectories"] or (), event["scores"])

    def on_candidate_rejected(self, event: Mapping[str, Any]) -> None:
        before, after = self._scores[-2:]
        self._lose(f"It scored {after:.2f}, and the instruction that it changed scored {before:.2f}.")

    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        if (score := event["average_score"]) <= self._best and self._tried:
            self._lose(f"On more examples it scored {score:.2f}, and the best instruction scores {self._best:.2f}.")
        else:
            self._best, self._leader = score, event["candidate"]

    def _lose(self, outcome: str) -> None:
        self._lost.append((self._tried, f"{outcome} {self._worst}".rstrip()))


def _worst_output(runs: Sequence[Mapping[str, Any]], scores: Sequence[float]) -> str:
    traced = [run for run in runs if run["trace"] and hasattr(run["trace"][-1][-1], "values")]
    if not traced:
        return ""
    *_, made = min(traced, key=lambda run: (scores[run["example_ind"]], run["example_ind"]))["trace"][-1]
    return f"Its worst output was: {shorten(' '.join(map(str, made.values())), _OUTPUT_CHARS)}"
