"""Can `compare`, `rank` and `diagnose` be trusted? Simulated systems are made from the unseen rows of a rated set.

    python -m runs.benchmarks.compare_simulation RATED.jsonl TASK.txt [--scores JUDGED.jsonl] [--trials 200]

RATED has `id`, `group`, `input`, `output`, `label` and `system`, with every system's output for each input. The metric
learns from 80 rows, with no LM, or also from a judge's recorded `scores` for each `id`. A simulated system has one row
for each of 200 inputs drawn with replacement. It picks an input's output at random, or leans to the worse-rated ones
until its mean label is half a standard deviation lower.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import kendalltau, spearmanr

import steelyard

from runs.harness import Record, command_line, read_rows, split_by_group

ROWS, LABELLED, DROP, FAILING = 200, 30, 0.5, 0.02
Figures = Iterator[tuple[str, float]]


def against_people(metric: steelyard.LearnedMetric, unseen: list[Record]) -> Figures:
    ranked = steelyard.rank(metric, unseen, use_labels=False).systems
    people = pd.DataFrame(unseen).groupby("system")["label"].mean()[[system.name for system in ranked]]
    places = -np.arange(len(ranked))
    yield "rank against people, Spearman", spearmanr(places, people).statistic
    yield "rank against people, Kendall", kendalltau(places, people).statistic
    for system, place in zip(ranked, people.rank(ascending=False), strict=True):
        yield "people's rank is in the interval", system.rank_low <= place <= system.rank_high


def as_rows(scores: np.ndarray, labels: np.ndarray | None = None) -> list[Record]:
    rows = [{"id": n, "group": n, "recorded": score} for n, score in enumerate(scores)]
    if labels is None:
        return rows
    return [{**row, "label": labels[n] if n < LABELLED else None} for n, row in enumerate(rows)]


def comparisons(
    replay: steelyard.LearnedMetric, scores: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Figures:
    """`scores` and `labels` have a row for each input and a column for each real system."""
    truth, asked = -DROP * labels.std(), rng.integers(len(scores), size=ROWS)

    def chances(lean: float) -> np.ndarray:
        return softmax(-lean * labels / labels.std(), axis=1)

    def system(lean: float) -> tuple[np.ndarray, np.ndarray]:
        picks = (chances(lean)[asked].cumsum(axis=1) < rng.random((ROWS, 1))).sum(axis=1).clip(max=scores.shape[1] - 1)
        return scores[asked, picks], labels[asked, picks]

    lean = brentq(lambda lean: (chances(lean) * labels).sum(axis=1).mean() - labels.mean() - truth, 0, 100)
    a, same, worse = system(0), system(0), system(lean)
    yield "an equal system passes the gate", steelyard.compare(replay, as_rows(a[0]), as_rows(same[0])).passed
    flaky = (as_rows(np.where(rng.random(ROWS) < FAILING, np.nan, side[0])) for side in (a, same))
    yield "and with 2% of both unscored", steelyard.compare(replay, *flaky).passed
    found = steelyard.compare(replay, as_rows(*a), as_rows(*worse))
    yield "a drop is found by the metric alone", found.by_metric.high < 0
    yield "the corrected interval covers", found.interval.low <= truth <= found.interval.high
    yield f"{2 * LABELLED} labels are worth", found.corrected.worth


def rankings(replay: steelyard.LearnedMetric, scores: np.ndarray, rng: np.random.Generator) -> Figures:
    """The truth is each real system's mean over all inputs, of which a trial draws 50."""
    truth = replay.score(as_rows(scores.ravel()))["score"].to_numpy().reshape(scores.shape).mean(axis=0)
    places, asked = pd.Series(truth).rank(ascending=False), rng.integers(len(scores), size=50)
    ranked = steelyard.rank(replay, {str(n): as_rows(column[asked]) for n, column in enumerate(scores.T)}).systems
    yield "all rank intervals cover", all(s.rank_low <= places[int(s.name)] <= s.rank_high for s in ranked)
    yield from (("a mean's interval covers", s.low <= truth[int(s.name)] <= s.high) for s in ranked)


def diagnoses(metric: steelyard.LearnedMetric, scored: pd.DataFrame, rng: np.random.Generator) -> Figures:
    def diagnose(table: pd.DataFrame) -> tuple[set[str], bool]:
        found = steelyard.diagnose(metric, table, by=["system", "topic"], time="day", lm="none")
        return {one.value for one in found.slices if one.verdict != "inconclusive"}, bool(found.trend.changed_at)

    topics = dict(zip(scored["group"], rng.choice(list("abcde"), len(scored)), strict=True))
    shuffled = scored.assign(
        system=rng.permutation(scored["system"]), topic=scored["group"].map(topics), day=rng.permutation(len(scored))
    )
    yield "a slice or a change is reported on shuffled columns", any(diagnose(shuffled))
    weak = shuffled["system"].iloc[0]
    lowered = shuffled["score"] - scored["score"].std() * (shuffled["system"] == weak)
    yield "a slice that is 1 SD weaker is found", weak in diagnose(shuffled.assign(score=lowered))[0]


def show(title: str, figures: list[tuple[str, float]]) -> None:
    table = pd.DataFrame(figures, columns=[title, "value"]).astype({"value": float})
    print(table.groupby(title, sort=False)["value"].mean().round(3).to_string(), flush=True)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("rated", type=Path)
    parser.add_argument("task", type=Path)
    parser.add_argument("--scores", type=Path)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()

    judged = {row["id"]: row["scores"] for row in read_rows(args.scores)} if args.scores else {}
    kept = ("id", "group", "input", "output", "label", "system")
    rows = [{name: row[name] for name in kept} | judged.get(row["id"], {}) for row in read_rows(args.rated)]
    train, unseen = split_by_group(rows, 80, 0)
    task, columns = args.task.read_text(encoding="utf-8"), list(next(iter(judged.values()), {}))
    metric = steelyard.learn(train, task, "none", score_columns=columns, model_seconds=0)
    show(f"{args.rated.stem}, {len(unseen)} unseen rows", list(against_people(metric, unseen)))

    if args.trials:
        scored = pd.DataFrame(unseen).join(metric.score(unseen).drop(columns="id"))
        scores, labels = (
            scored.pivot_table(name, "group", "system").dropna().to_numpy() for name in ("score", "label")
        )
        # Trials would score the same texts again and again, so they use a metric that hands back the recorded score.
        recorded = [{**row, "label": row["recorded"]} for row in as_rows(scores.ravel())]
        replay = steelyard.learn(recorded, task, "none", score_columns="recorded", model_seconds=0, check_rows=0)
        figures: list[tuple[str, float]] = []
        for done, rng in enumerate(np.random.default_rng(0).spawn(args.trials), 1):
            figures += [*comparisons(replay, scores, labels, rng), *rankings(replay, scores, rng)]
            figures += diagnoses(metric, scored, rng)
            if done % 25 == 0 or done == args.trials:
                show(f"After {done} trials", figures)


if __name__ == "__main__":
    main()
