"""A metric on disk: a folder of plain data. docs/format.md describes it."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from steelyard.core.errors import InputError
from steelyard.core.files import check_writable, write_text
from steelyard.core.reading import ReadOptions
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.registry import holds_user_text
from steelyard.metric_bank.rules import Rule
from steelyard.programs.judging.faithfulness import Faithfulness
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.scoring import AnyJudge
from steelyard.programs.learned.criteria_file import FILE_NAME as CRITERIA_FILE
from steelyard.programs.learned.criteria_file import CriteriaFile, read_criteria
from steelyard.programs.learned.evaluation import Evaluation
from steelyard.programs.learned.safeguards import Safeguards
from steelyard.programs.learned.teaching import Teaching
from steelyard.programs.learned.weights import Weights

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
ROWS_NAMED = 12
METRIC_FILE, CARDS_FILE, REPORT_FILE = "metric.json", "cards.md", "report.html"


@dataclass(frozen=True)
class MetricData:
    task: str
    weights: Weights
    panels: Sequence[AnyJudge]  # each is one call a row
    bank: Mapping[str, Mapping[str, Any]]  # each bank metric's frozen state
    cards: Mapping[str, MetricCard]  # of the weighted parts
    judge_model: str | None
    judge_endpoint: str | None
    mapping: ReadOptions
    evaluation: Evaluation
    safeguards: Safeguards = field(default_factory=Safeguards)
    rules: Sequence[Rule] = ()
    teaching: Teaching | None = None  # None if no judge was taught
    reasoning_effort: str | None = None
    fitted_prompts: str = ""  # a hash of the panels as they were when the weights were fitted
    format_version: int = FORMAT_VERSION  # of the file that it came from

    def __post_init__(self) -> None:
        object.__setattr__(self, "fitted_prompts", self.fitted_prompts or self._prompts())

    def is_stale(self) -> bool:
        return self.fitted_prompts != self._prompts()

    def example_rows(self) -> list[str]:
        """The ids of the user's rows whose text the judges hold as examples."""
        return sorted({str(demo["row"] or "?") for panel in self._rating_panels() for demo in panel.examples()})

    def guidelines(self) -> list[str]:
        return [line for panel in self._rating_panels() for line in panel.guidelines]

    def judges_share(self) -> float:
        """The share of the weight that is not on the bank's metrics."""
        return sum(abs(weight) for name, weight in self.weights.shares().items() if name not in self.bank)

    def checks(self) -> list[str]:
        """The names of the must-pass criteria and rules."""
        judged = [each.name for panel in self.panels for each in panel.criteria if each.must_pass]
        return [*(name for name in judged if name in self.weights.terms), *(rule.name for rule in self.rules)]

    def criteria_file(self) -> CriteriaFile:
        """What people may edit. Ratings of the whole output have no wording of their own to change."""
        criteria = [
            criterion
            for panel in self._rating_panels()
            for criterion in panel.criteria
            if criterion.name in self.weights.terms and criterion.kind in ("single", "rubric", "library", "user")
        ]
        return CriteriaFile(
            criteria, self.rules, self.guidelines() or list(self.teaching.own_guidelines if self.teaching else ())
        )

    def _rating_panels(self) -> list[Panel]:
        return [panel for panel in self.panels if isinstance(panel, Panel)]

    def _prompts(self) -> str:
        """What an optimiser can change, in a form that no later release's defaults can alter."""
        saved = [panel.to_dict() for panel in self.panels]
        prompts = [[each["instructions"], each["examples"], each.get("guidelines") or []] for each in saved]
        return hashlib.sha256(json.dumps(prompts, sort_keys=True).encode()).hexdigest()[:16]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "judge": {
                "model": self.judge_model,
                "endpoint": self.judge_endpoint,
                "reasoning_effort": self.reasoning_effort,
            },
            "weights": self.weights.to_dict(),
            "panels": [panel.to_dict() for panel in self.panels],
            "bank": self.bank,
            "cards": [card.to_dict() for card in self.cards.values()],
            "mapping": self.mapping.to_dict(),
            "evaluation": self.evaluation.to_dict(),
            "safeguards": self.safeguards.to_dict(),
            "rules": [asdict(rule) for rule in self.rules],
            "teaching": self.teaching and asdict(self.teaching),
            "fitted_prompts": self.fitted_prompts,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "MetricData":
        data = cls(
            task=saved["task"],
            weights=Weights.from_dict(saved["weights"]),
            panels=[
                Faithfulness.from_dict(each)
                if each.get("kind") == "faithfulness"
                else Panel.from_dict(saved["task"], each)
                for each in saved["panels"]
            ],
            bank=dict(saved["bank"]),
            cards={card["name"]: MetricCard.from_dict(card) for card in saved["cards"]},
            judge_model=saved["judge"]["model"],
            judge_endpoint=saved["judge"]["endpoint"],
            mapping=ReadOptions.from_dict(saved["mapping"]),
            evaluation=Evaluation.from_dict(saved["evaluation"]),
            safeguards=Safeguards.from_dict(saved.get("safeguards", {})),
            rules=TypeAdapter(list[Rule]).validate_python(saved.get("rules", [])),
            teaching=TypeAdapter(Teaching).validate_python(saved["teaching"]) if saved.get("teaching") else None,
            reasoning_effort=saved["judge"].get("reasoning_effort"),
            fitted_prompts=saved.get("fitted_prompts", ""),
            format_version=saved["format_version"],
        )
        scored = {*data.bank, *(name for panel in data.panels for name in panel.names)}
        if orphans := set(data.weights.terms) - scored:
            raise ValueError(f"nothing scores the weighted part {min(orphans)}")
        return data


def check_folder(folder: Path) -> None:
    """Refuse now what `save` would refuse after the money is spent."""
    check_writable(folder.parent if _is_lone_file(folder) else folder)
    for name in (CARDS_FILE, REPORT_FILE):
        if (folder / name).exists() and not (folder / METRIC_FILE).exists():
            raise InputError(f"{folder / name} is not part of a metric and would be replaced. Give `out` a new folder.")


def save(data: MetricData, report: str | None, folder: Path) -> None:
    """metric.json is complete by itself and replaced in one step, so a crash leaves the old metric or the new."""
    check_folder(folder)
    path, whole = (folder, False) if _is_lone_file(folder) else (folder / METRIC_FILE, True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if whole:
            (folder / REPORT_FILE).unlink(missing_ok=True)  # never an old report beside a new metric
            _set_aside_edits(folder, data)
        write_text(path, json.dumps(data.to_dict(), ensure_ascii=False, indent=1, allow_nan=False))
        if whole:
            if not (folder / CRITERIA_FILE).exists():
                write_text(folder / CRITERIA_FILE, data.criteria_file().text())
            write_text(folder / CARDS_FILE, _cards_markdown(data))
        if whole and report is not None:
            write_text(folder / REPORT_FILE, report)
            logger.info(f"{folder / REPORT_FILE} quotes your rows. The metric works without that file.")
    except OSError as error:
        raise InputError(f"Cannot save the metric in {folder} ({error.strerror}). Choose another place.") from error
    if rows := data.example_rows():
        named = ", ".join(rows[:ROWS_NAMED]) + (f" and {len(rows) - ROWS_NAMED} more" * (len(rows) > ROWS_NAMED))
        logger.warning(f"{path} holds the text of your rows {named} as the judge's examples.")
    if holders := [name for name, state in data.bank.items() if holds_user_text(state)]:
        logger.warning(f"{path} holds words from your rows, for {', '.join(holders)}.")


def edited_criteria(folder: Path, data: MetricData) -> Path | None:
    """The folder's criteria.toml, if it says something other than `data` does, or cannot be read."""
    path = (folder.parent if folder.name == METRIC_FILE else folder) / CRITERIA_FILE
    if not path.is_file() or _is_as_written(path, data):  # the usual case, in which no parsing is needed
        return None
    try:
        return None if read_criteria(path, check_functions=False).says_the_same_as(data.criteria_file()) else path
    except InputError:
        return path


def _is_as_written(path: Path, data: MetricData) -> bool:
    return os.access(path, os.R_OK) and path.read_bytes() == data.criteria_file().text().encode()


def _is_lone_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def _set_aside_edits(folder: Path, new: MetricData) -> None:
    """Make way for the new metric's criteria.toml. What a person wrote in the old one, even a comment, is kept."""
    if (path := edited_criteria(folder, new)) is None:
        return
    try:
        untouched = _is_as_written(path, read(folder)[0])
    except InputError:
        untouched = False
    if untouched:
        path.unlink()
        return
    backup = next(each for n in count(1) if not (each := path.with_name(f"criteria.before-{n}.toml")).exists())
    path.rename(backup)
    logger.warning(f"{path} now describes the new metric. Your version of it is kept as {backup.name}.")


def read(folder: Path) -> tuple[MetricData, str | None]:
    """The metric in `folder`, or in a file that `save` wrote alone, and its report if it has one."""
    path = folder if _is_lone_file(folder) else folder / METRIC_FILE
    if not path.is_file():
        inner = "".join(f", such as {each.parent}" for each in sorted(folder.glob(f"*/{METRIC_FILE}"))[:1])
        raise InputError(f"{folder} holds no {METRIC_FILE}. Give the folder in which a metric was saved{inner}.")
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
    has_report = path.name == METRIC_FILE and report.is_file()
    return data, report.read_text(encoding="utf-8", errors="replace") if has_report else None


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
