"""Step 4: fusing the score table, and putting the metric together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from steelyard.core.lm.usage import Usage
from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.criteria import OVERALL
from steelyard.optimizers.fusion.diagnostics import rater_agreement
from steelyard.optimizers.fusion.fitting import Fusion, fuse
from steelyard.optimizers.fusion.hardening import Probes
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable
from steelyard.optimizers.learning.splitting import fingerprint
from steelyard.programs.learned.evaluation import Evaluation
from steelyard.programs.learned.storage import MetricData


@dataclass(frozen=True)
class Labelled:
    rows: Sequence[Row]
    kind: Literal["numeric", "thumbs", "pairs"]
    mapping: ReadOptions


def fuse_table(run: Run, table: ScoreTable, probes: Probes | None = None) -> Fusion:
    values = table.values()
    plain = values.get(OVERALL.name)
    if run.settings.paper:
        values = values.drop(columns=OVERALL.name, errors="ignore")
    length = registry.prepare("Length", table.rows)[0].score(table.rows)
    return fuse(
        values,
        [row.label for row in table.rows],
        [row.group for row in table.rows],
        [name for name in table.judges() if name in values],
        run.settings.recipe,
        run.settings.seed,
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


def assemble(
    run: Run, labelled: Labelled, seats: Sequence[JudgeCall], table: ScoreTable, fusion: Fusion, usage: Usage
) -> MetricData:
    kept: Mapping[str, float] = fusion.weights
    held_out = zip(table.rows, fusion.held_out["score"], strict=True)
    rated = [row for row in labelled.rows if not row.pair]
    labels = [row.label or 0.0 for row in rated or labelled.rows]
    seats = [seat for seat in seats if any(name in kept for name in seat.panel.names)]
    for seat in seats:
        taught_by = {fingerprint(row) for row in labelled.rows if row.group in seat.barred}
        seat.panel.taught_by = sorted({*seat.panel.taught_by, *taught_by})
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
        warnings=list(dict.fromkeys([*fusion.warnings, *run.warnings])),
        notes=list(dict.fromkeys(run.notes)),
        usage=usage,
        frontier=fusion.frontier,
        learning_curve=fusion.learning_curve,
        chosen=fusion.chosen,
        rater_tau=rater_agreement([row.ratings for row in rated], run.settings.seed),
        tau_unhardened=fusion.tau_unhardened,
    )
    return MetricData(
        task=run.task,
        weights=replace(fusion.model, label_range=(min(labels), max(labels))),
        panels=[seat.panel for seat in seats],
        bank={name: state for name, state in table.states.items() if name in kept},
        cards={name: table.cards[name] for name in kept},
        judge_model=run.judge.info.name if run.judge else None,
        judge_endpoint=run.judge.info.endpoint if run.judge else None,
        mapping=labelled.mapping,
        evaluation=evaluation,
    )
