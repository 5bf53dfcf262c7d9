"""Step 5: fusing the score table, and putting the metric together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.usage import Usage
from steelyard.metric_bank import registry
from steelyard.optimizers.fusion.diagnostics import rater_agreement
from steelyard.optimizers.fusion.fitting import Fusion, fuse
from steelyard.optimizers.fusion.hardening import Probes
from steelyard.optimizers.fusion.headline import cautions
from steelyard.optimizers.learning import owned
from steelyard.optimizers.learning.labelled import Labelled, fingerprint
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.probing import make_probes
from steelyard.optimizers.learning.safeguarding import safeguarded
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.scoring import AnyJudge
from steelyard.programs.learned.evaluation import Evaluation
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.storage import MetricData
from steelyard.programs.learned.teaching import Teaching

CLEARLY_WORSE, LEAST_ERROR = 3.0, 0.06  # standard errors of Spearman's ρ by which a taught judge may trail a plain one


@dataclass(frozen=True)
class Scored:
    """One metric's candidates: the calls that would score a new row, and the labelled rows' held-out scores."""

    labelled: Labelled
    calls: Sequence[JudgeCall]
    table: ScoreTable
    teaching: Teaching | None = None  # None if no judge was taught


def fitted_metric(run: Run, scored: Scored, options: LMOptions) -> LearnedMetric:
    """Fuse the candidates, guard the result against gaming, and measure it."""
    run = replace(run, notes=list(run.notes), warnings=list(run.warnings))  # each aspect gathers its own
    scored = replace(scored, table=_usable(run, scored))
    rows, options = scored.table.rows, replace(options, lm=run.judge)
    fusion = fuse_candidates(run, scored)
    if run.settings.harden:
        fusion = fuse_candidates(run, scored, make_probes(run, scored.calls, scored.table, fusion.weights))
    scores = [scored.table.row(place) for place in range(len(rows))]
    fitted = LearnedMetric(metric_data(run, scored, fusion), options, scheduler=run.scheduler)
    data = safeguarded(run, fitted, rows, scores)

    counts = [name for name in data.bank if data.cards[name].cost == "free" and name not in run.settings.metrics]
    if fusion.anchored and counts and data.evaluation.robustness and data.evaluation.robustness.fooled_by:
        run.notes.append(
            f"{', '.join(counts)} agreed with the labels but made the metric easy to game, so only judges are used."
        )
        return fitted_metric(replace(run, settings=replace(run.settings, judges_only=True)), scored, options)

    # The metric keeps this run's judge, already loaded, with caps that start afresh.
    metric = LearnedMetric(data, options)
    metric.learned_from = [
        (row, metric.guard(row, metric.result(row.id, each))) for row, each in zip(rows, scores, strict=True)
    ]
    failures = owned.well_rated_failures(metric)
    evaluation = replace(
        data.evaluation,
        usage=replace(run.scheduler.usage),
        per_1000_rows=fitted.price_of(rows).scaled(1000 / len(rows)),
        owned=owned.findings(run, metric),
        check_failures=failures,
        warnings=[*_with_current_cautions(fusion, data), *owned.too_strict(failures)],
    )
    metric.data = replace(data, evaluation=evaluation)
    return metric


def fuse_candidates(run: Run, scored: Scored, probes: Probes | None = None) -> Fusion:
    table, plain_name = scored.table, scored.labelled.plain.name
    values, anchor = table.values(), _anchor(scored)
    plain = values.get(plain_name)
    # Beside a taught judge, the plain one would cost a second call to say much the same.
    if run.settings.paper or anchor not in (None, plain_name):
        values = values.drop(columns=plain_name, errors="ignore")
    length = registry.prepare("Length", table.rows)[0].score(table.rows)
    return fuse(
        values,
        [row.label for row in table.rows],
        [row.group for row in table.rows],
        [name for name in table.judges() if name in values],
        run.settings.recipe,
        run.settings.seed,
        anchor=anchor,
        judges_only=run.settings.judges_only,
        shares={criterion.name: criterion.weight for criterion in run.owner.criteria},
        pairs=[row.pair or None for row in table.rows],
        sampled=[not row.chosen for row in table.rows],
        max_calls_per_row=run.settings.max_calls_per_row,
        parts=run.settings.parts,
        probes=probes,
        units={name: unit for name, unit in table.units.items() if name in values},
        withheld=table.withheld(),
        length=[score.value for score in length],
        plain_judge=plain,
    )


def _with_current_cautions(fusion: Fusion, data: MetricData) -> list[str]:
    """Safeguards and checks move the agreement, and the warnings that quote it must follow."""
    assert data.evaluation.agreement
    labels, has_judges = np.array([each["label"] for each in data.evaluation.held_out]), bool(data.panels)
    old, new = (cautions(each, labels, has_judges=has_judges) for each in (fusion.agreement, data.evaluation.agreement))
    return [*new, *(warning for warning in data.evaluation.warnings if warning not in (*old, *new))]


def _anchor(scored: Scored) -> str | None:
    names = (scored.labelled.rating.name, scored.labelled.plain.name) if scored.teaching else ()
    return next((name for name in names if name in scored.table.cells), None)


def _usable(run: Run, scored: Scored) -> ScoreTable:
    """The table without the criteria that the owner removed, and without a judge that teaching clearly made worse."""
    table, (taught, plain) = scored.table, (scored.labelled.rating.name, scored.labelled.plain.name)
    left_out = set(run.teaching.removed)
    if {taught, plain} <= table.cells.keys():
        ranks = [rankdata(table.values()[name].fillna(0.5)) for name in (taught, plain)]
        x, y, labels = (
            (each - each.mean()) / (each.std() or 1.0) for each in (*ranks, rankdata([r.label for r in table.rows]))
        )
        loss = (y - x) * labels
        if loss.mean() > CLEARLY_WORSE * max(loss.std() / np.sqrt(len(loss)), LEAST_ERROR):
            run.warnings.append("Teaching made the judge worse on held-out rows, so the plain judge is used instead.")
            left_out.add(taught)
    return table.only(table.cells.keys() - left_out)


def metric_data(run: Run, scored: Scored, fusion: Fusion) -> MetricData:
    labelled, table, kept = scored.labelled, scored.table, fusion.weights
    held_out = zip(table.rows, fusion.held_out["score"], strict=True)
    rated = [row for row in labelled.rows if not row.pair]
    labels = [row.label or 0.0 for row in rated or labelled.rows]
    if scored.teaching and not fusion.anchored and run.settings.max_calls_per_row != 0:
        run.notes.append("The judge agrees only weakly with the labels, so it was treated like any other candidate.")
    if scored.teaching and scored.teaching.own_guidelines and labelled.rating.name not in kept:
        run.warnings.append("The taught judge got no weight, so your guidelines are kept but have no effect.")
    evaluation = Evaluation(
        recipe=run.settings.recipe,
        seed=run.settings.seed,
        label_kind=labelled.kind,
        labelled_rows=len(labelled.rows),
        agreement=fusion.agreement,
        held_out=[
            {"id": row.id, "label": row.label, "score": float(score)}
            for row, score in held_out
            if not (row.pair and rated)
        ],
        correlations=fusion.correlations,
        dropped=run.dropped,
        warnings=list(dict.fromkeys([*fusion.warnings, *run.warnings, *owned.constant_metrics(run, table)])),
        notes=list(dict.fromkeys([*labelled.notes, *run.notes, *run.scheduler.notes])),
        usage=Usage(),
        frontier=fusion.frontier,
        learning_curve=fusion.learning_curve,
        chosen=fusion.chosen,
        rater_tau=rater_agreement([row.ratings for row in rated], run.settings.seed),
        tau_unhardened=fusion.tau_unhardened,
        raters=labelled.raters,
    )
    return MetricData(
        task=run.task,
        weights=replace(fusion.model, label_range=(min(labels), max(labels))),
        panels=[_saved(run, call, scored, set(kept)) for call in scored.calls if kept.keys() & call.panel.names],
        bank={name: state for name, state in table.states.items() if name in kept},
        cards={name: table.cards[name] for name in kept},
        judge_model=run.judge.info.name if run.judge else None,
        judge_endpoint=run.judge.info.endpoint if run.judge else None,
        mapping=labelled.mapping,
        evaluation=evaluation,
        rules=run.owner.rules,
        teaching=scored.teaching,
        reasoning_effort=run.scheduler.reasoning_effort,
    )


def _saved(run: Run, call: JudgeCall, scored: Scored, kept: set[str]) -> AnyJudge:
    panel = call.panel
    # A taught judge gives its rating first, so criteria after it can go without changing that rating.
    if scored.teaching and isinstance(panel, Panel):
        panel = panel.asking([each for each in panel.criteria if each.name in kept or each == scored.labelled.rating])
    elif isinstance(panel, Panel):
        panel = panel.asking([each for each in panel.criteria if each.name not in run.teaching.removed])
    taught_by = {fingerprint(row) for row in scored.labelled.rows if row.group in call.barred}
    panel.taught_by = sorted({*panel.taught_by, *taught_by})
    return panel
