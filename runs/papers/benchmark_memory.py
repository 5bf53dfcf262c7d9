"""A score depends on its row alone, so an experiment over many splits of the same rows need compute it only once."""

import functools
from collections.abc import Sequence

from diskcache import Cache

from steelyard.core.rows import Row
from steelyard.metric_bank import retrieval
from steelyard.metric_bank.catalog import BankMetric
from steelyard.metric_bank.protocol import Score
from steelyard.programs.judging.judges import Panel, Verdict

from runs.harness import OUT


def remember_scores() -> None:
    """For a process with one judge model. Bank models' scores are kept on disk, in runs/out/benchmark/scores."""
    score, judge, relevance = BankMetric.score, Panel.judge, retrieval.relevance
    slow, quick, verdicts = Cache(OUT / "benchmark" / "scores"), {}, {}
    one_relevance = functools.cache(lambda query, document: relevance(query, [document])[0])

    def scored(metric: BankMetric, rows: Sequence[Row]) -> list[Score]:
        known, name = slow if metric.card.model else quick, (metric.card.name, metric.card.model, repr(metric.frozen))
        keys = [(*name, row.input, row.output, row.context, str(row.messages)) for row in rows]
        fresh = {key: row for key, row in zip(keys, rows, strict=True) if key not in known}
        for key, found in zip(fresh, score(metric, list(fresh.values())), strict=True):
            known[key] = found
        return [known[key] for key in keys]

    def judged(panel: Panel, row: Row) -> Verdict:
        key = (
            panel.task,
            *panel.criteria,
            panel.rate.signature.instructions,
            str(panel.rate.demos),
            panel.item(row).text,
        )
        if key not in verdicts:
            verdicts[key] = judge(panel, row)
        return verdicts[key]

    BankMetric.score, Panel.judge = scored, judged
    retrieval.relevance = lambda query, documents: [one_relevance(query, document) for document in documents]
