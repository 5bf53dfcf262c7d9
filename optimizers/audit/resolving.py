"""Turns each model name, path, metric or function that the user gave into a judge to audit."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import dspy

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice, model_name
from steelyard.core.lm.endpoints import public_endpoint, split_endpoint
from steelyard.core.lm.options import Connector, LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.user_code import import_object
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard, Need
from steelyard.metric_bank.custom import FunctionMetric
from steelyard.metric_bank.protocol import Metric
from steelyard.optimizers.audit import recorded
from steelyard.optimizers.audit.compile_judges import CompiledJudge
from steelyard.optimizers.audit.judges import AuditedJudge, LearnedJudge, MetricJudge, ModelJudge
from steelyard.optimizers.audit.pairs import Case
from steelyard.programs.judging.modes import likely_mode
from steelyard.programs.judging.pair_judge import PairJudge
from steelyard.programs.learned import storage
from steelyard.programs.learned.metric import LearnedMetric

_NAMED = re.compile(r"([\w.+ -]+)=(.+)")
_FUNCTION = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_]\w*)")
_FIELDS = ("output", *get_args(Need))


class JudgeResolver:
    """All the judges that it makes spend from one scheduler."""

    def __init__(
        self, options: LMOptions, scheduler: Scheduler, cases: Sequence[Case], task: str, tool_chars: int | None
    ) -> None:
        self.options, self.scheduler, self.cases = options, scheduler, cases
        self.task, self.tool_chars = task, tool_chars
        self._connector = Connector(options, scheduler)

    def resolve(self, judges: Any) -> list[AuditedJudge]:
        """`judges` is one judge, a list of them, or a mapping from name to judge."""
        if isinstance(judges, Mapping):
            named = [(str(name), judge) for name, judge in judges.items()]
        else:
            named = [_split_name(judge) for judge in (judges if isinstance(judges, list | tuple) else [judges])]
        if not named:
            raise InputError("Name a judge to audit in `judges`, such as length or openai/gpt-6-luna.")
        resolved = [each for name, judge in named for each in self._resolve(judge, name)]
        names = [each.name for each in resolved]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two judges are named {repeated[0]!r}. Drop one, or name it by writing NAME=JUDGE.")
        return resolved

    def connect(self, model: ModelChoice, recorded_endpoint: str | None = None) -> ScheduledLM:
        if recorded_endpoint:
            return _required(self._connector.saved(model_name(model), recorded_endpoint))
        return _required(self._connector.named(model))

    def _resolve(self, judge: Any, name: str) -> Sequence[AuditedJudge]:
        if isinstance(judge, str | Path):
            return self._from_text(str(judge), name)
        if isinstance(judge, dspy.BaseLM):
            return [self._model(judge, name or model_name(judge))]
        if isinstance(judge, LearnedMetric):
            return [self._learned(judge, name or "learned metric")]
        if isinstance(judge, Metric):
            return [
                _metric(judge, name or judge.card.name, "function" if isinstance(judge, FunctionMetric) else "metric")
            ]
        if callable(judge):
            name = name or getattr(judge, "__name__", type(judge).__name__)
            return [_metric(_as_metric(judge, name), name, "function")]
        raise InputError(f"{judge!r} is not a judge. Give a model, a metric, a function or recorded scores.")

    def _from_text(self, text: str, name: str) -> Sequence[AuditedJudge]:
        if text.startswith(recorded.PREFIX):
            return recorded.recorded_judges(text.removeprefix(recorded.PREFIX), name, self.cases)
        model, url = split_endpoint(text)
        if url:  # which may hold a password, and so cannot be the name
            return [self._model(text, name or f"{model}@{public_endpoint(url)}")]
        name, path = name or text, Path(text).expanduser()
        bank = {card.name.lower(): card.name for card in registry.cards()}
        base, at, checkpoint = text.partition("@")
        if base.lower() in bank and not (path / storage.METRIC_FILE).is_file():
            return [self._bank_metric(f"{bank[base.lower()]}{at}{checkpoint}", name)]
        if _FUNCTION.fullmatch(text):
            return self._resolve(import_object(text, "`judges`"), name)
        if text.partition("/")[0] != "local":
            if path.is_dir() or path.name == storage.METRIC_FILE:
                metric = LearnedMetric(storage.read(path)[0])
                metric.edited_criteria = storage.edited_criteria(path, metric.data)
                return [self._learned(metric, name)]
            if path.suffix == ".json":
                return [self.compiled(CompiledJudge.read(path), name)]
            if path.exists() or text.startswith((".", "/", "~")):
                raise InputError(
                    f"{text} is neither a metric's folder nor a compiled judge. For a file of scores, "
                    f"write {recorded.PREFIX}{text}."
                )
        if "/" not in text and (close := get_close_matches(text.lower(), bank, n=1, cutoff=0.8)):
            raise InputError(f"There is no judge {text!r}. Did you mean {bank[close[0]]}?")
        return [self._model(text, name)]

    def _model(self, model: ModelChoice, name: str) -> ModelJudge:
        lm = self.connect(model)
        judge = PairJudge(self.task, likely_mode(lm), self.tool_chars)
        return ModelJudge(name=name, kind="LM", lm=lm, program=judge, scale=(0.0, 1.0))

    def compiled(self, saved: CompiledJudge, name: str, lm: ScheduledLM | None = None) -> ModelJudge:
        return ModelJudge(
            name=name,
            kind="compiled LM",
            lm=lm or _required(self._connector.saved(saved.model, saved.endpoint)),
            program=saved.program(),
            mode_is_known=True,
            scale=(0.0, 1.0),
            seen=frozenset(saved.seen),
        )

    def _learned(self, metric: LearnedMetric, name: str) -> LearnedJudge:
        copy = metric.spending_from(self.scheduler, self._api_base_for(metric), self.options.price)
        judge = LearnedJudge(name=name, kind="learned metric", lm=copy.judge_lm(), metric=copy)
        if not metric.checked:
            judge.kind = "rubric, not checked against people"
            judge.warnings.append(f"{name} was made without labels, so it is not checked against people.")
        judge.warnings += filter(None, [metric.unapplied_edits])
        return judge

    def _api_base_for(self, metric: LearnedMetric) -> str | None:
        """The run's endpoint, if the connector would send this metric's judge there."""
        given, own, data = self.options.api_base, metric.options, metric.data
        if not (given and data.panels and data.judge_model) or own.api_base:
            return None
        lm = self._connector.named(own.lm) if own.lm else self._connector.saved(data.judge_model, data.judge_endpoint)
        return given if lm and lm.info.endpoint == public_endpoint(given) else None

    def _bank_metric(self, bank_name: str, name: str) -> MetricJudge:
        if cause := registry.obstacle(registry.find_card(bank_name)):
            raise InputError(f"{bank_name} {cause}. Drop that judge.")
        rows = [row for case in self.cases for row in (case.pair.a, case.pair.b)]
        return _metric(registry.prepare(bank_name, rows)[0], name, "bank metric")


def _metric(metric: Metric, name: str, kind: str) -> MetricJudge:
    low, high = metric.card.range
    if low is None or high is None:
        return MetricJudge(name=name, kind=kind, metric=metric)
    scale = (-high, -low) if metric.card.direction == "lower" else (low, high)
    return MetricJudge(name=name, kind=kind, metric=metric, scale=scale)


def _as_metric(function: Callable[..., Any], name: str) -> Metric:
    """Like `steelyard.metric`, but without adding it to the bank."""
    parameters = inspect.signature(function).parameters.values()
    fields = [item.name for item in parameters if item.name in _FIELDS]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [item.name for item in parameters if item.default is item.empty and item.kind not in variadic]
    if not fields or set(required) - set(fields) or inspect.iscoroutinefunction(function):
        raise InputError(
            f"The judge {name} takes ({', '.join(required)}). Make it a plain function that scores one side, with "
            f"parameters named from: {', '.join(_FIELDS)}."
        )
    return FunctionMetric(function, MetricCard(name, name, "An audit.", "A user's function.", "Unknown."), fields)


def _split_name(judge: Any) -> tuple[str, Any]:
    found = _NAMED.fullmatch(judge) if isinstance(judge, str) else None
    return (found[1].strip(), found[2].strip()) if found else ("", judge)


def _required(lm: ScheduledLM | None) -> ScheduledLM:
    if lm is None:
        raise InputError("'none' is not a model. Name one, or audit a judge that needs none, such as length.")
    return lm
