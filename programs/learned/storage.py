"""A metric on disk: a folder of plain data. docs/format.md describes it."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from steelyard.core.errors import InputError
from steelyard.core.files import check_writable, write_text
from steelyard.core.reading import ReadOptions
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.registry import holds_user_text
from steelyard.programs.judging.judges import Panel
from steelyard.programs.learned.evaluation import Evaluation
from steelyard.programs.learned.safeguards import Safeguards
from steelyard.programs.learned.weights import Weights

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
METRIC_FILE, CARDS_FILE, REPORT_FILE = "metric.json", "cards.md", "report.html"


@dataclass(frozen=True)
class MetricData:
    task: str
    weights: Weights
    panels: Sequence[Panel]  # whole, as fitted, even where a criterion has no weight
    bank: Mapping[str, Mapping[str, Any]]  # each bank metric's frozen state
    cards: Mapping[str, MetricCard]  # of the weighted parts
    judge_model: str | None
    judge_endpoint: str | None
    mapping: ReadOptions
    evaluation: Evaluation
    safeguards: Safeguards = field(default_factory=Safeguards)

    def example_rows(self) -> list[str]:
        """The ids of the user's rows whose text the judges hold as examples."""
        return sorted({str(demo.get("row") or "?") for panel in self.panels for demo in panel.rate.demos})

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "judge": {"model": self.judge_model, "endpoint": self.judge_endpoint},
            "weights": self.weights.to_dict(),
            "panels": [panel.to_dict() for panel in self.panels],
            "bank": self.bank,
            "cards": [card.to_dict() for card in self.cards.values()],
            "mapping": self.mapping.to_dict(),
            "evaluation": self.evaluation.to_dict(),
            "safeguards": self.safeguards.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "MetricData":
        data = cls(
            task=saved["task"],
            weights=Weights.from_dict(saved["weights"]),
            panels=[Panel.from_dict(saved["task"], panel) for panel in saved["panels"]],
            bank=dict(saved["bank"]),
            cards={card["name"]: MetricCard.from_dict(card) for card in saved["cards"]},
            judge_model=saved["judge"]["model"],
            judge_endpoint=saved["judge"]["endpoint"],
            mapping=ReadOptions.from_dict(saved["mapping"]),
            evaluation=Evaluation.from_dict(saved["evaluation"]),
            safeguards=Safeguards.from_dict(saved.get("safeguards", {})),
        )
        scored = {*data.bank, *(name for panel in data.panels for name in panel.names)}
        if orphans := set(data.weights.terms) - scored:
            raise ValueError(f"nothing scores the weighted part {min(orphans)}")
        return data


def check_folder(folder: Path) -> None:
    """Refuse now what `save` would refuse after the money is spent."""
    check_writable(folder)
    for name in (CARDS_FILE, REPORT_FILE):
        if (folder / name).exists() and not (folder / METRIC_FILE).exists():
            raise InputError(f"{folder / name} is not part of a metric and would be replaced. Give --out a new folder.")


def save(data: MetricData, report: str | None, folder: Path) -> None:
    """metric.json is complete by itself and replaced in one step, so a crash leaves the old metric or the new."""
    check_folder(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / REPORT_FILE).unlink(missing_ok=True)  # never an old report beside a new metric
        write_text(folder / METRIC_FILE, json.dumps(data.to_dict(), ensure_ascii=False, indent=1, allow_nan=False))
        write_text(folder / CARDS_FILE, _cards_markdown(data))
        if report is not None:
            write_text(folder / REPORT_FILE, report)
    except OSError as error:
        raise InputError(f"Cannot save the metric in {folder} ({error.strerror}). Choose another folder.") from error
    if rows := data.example_rows():
        logger.warning(f"{folder / METRIC_FILE} holds the text of your rows {', '.join(rows)} as examples.")
    if report is not None:
        logger.info(
            f"{folder / REPORT_FILE} holds the text of your rows. To share the metric without it, leave that file out."
        )
    if holders := [name for name, state in data.bank.items() if holds_user_text(state)]:
        logger.warning(f"{folder / METRIC_FILE} holds words from your rows, for {', '.join(holders)}.")


def read(folder: Path) -> tuple[MetricData, str | None]:
    """The metric in `folder`, and its report if it has one."""
    path = folder if folder.name == METRIC_FILE else folder / METRIC_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no {METRIC_FILE}. Give the folder that `steelyard learn --out` wrote.")
    try:
        saved = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = saved["format_version"] > FORMAT_VERSION
        data = None if newer else MetricData.from_dict(saved)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged ({_damage(error)}). Restore it, or run `steelyard learn` again."
        ) from error
    if data is None:
        raise InputError(f"{path} has format {saved['format_version']}, newer than this Steelyard's. Upgrade it.")
    report = path.with_name(REPORT_FILE)
    return data, report.read_text(encoding="utf-8", errors="replace") if report.is_file() else None


def _damage(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)


def _cards_markdown(data: MetricData) -> str:
    sections = ["# Metric Cards"]
    for name, share in data.weights.shares().items():
        card = data.cards[name]
        sections.append(
            f"## {name} (weight {share:+.0%})\n\n{card.description}\n\n- Intended use: {card.intended_use}\n"
            f"- Implementation: {card.implementation}\n- Limitations: {card.limitations}"
        )
    return "\n\n".join(sections).replace("<", "&lt;") + "\n"
