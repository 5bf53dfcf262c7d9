"""How a metric's judge was taught, so that `refit` can teach it again with the same prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from steelyard.metric_bank.criteria import Criterion


@dataclass(frozen=True)
class Teaching:
    asked: Sequence[Criterion] = ()  # every criterion in the cross-fitted judges' prompts, in order
    removed: Sequence[str] = ()  # those of them that may not join the metric
    own_guidelines: Sequence[str] = ()  # written by the owner
    rejected_guidelines: Sequence[str] = ()  # deleted by the owner
    labels: str = ""  # a hash of the rows and labels that taught it
    example_tokens: int | None = None
    judging: Literal["panel", "separate"] | None = None
    compiler: Literal["mipro", "gepa"] | None = None
    judges_only: bool = False
    aspect: str = ""
