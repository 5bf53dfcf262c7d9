"""An audit's figures as tables of text, for the terminal and the page alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from steelyard.core.stats.shares import Share
from steelyard.optimizers.audit.result import Findings, Standing

MOST_SLICES = 30
NONE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def tables(findings: Findings, *, brief: bool = False) -> Iterator[Table]:
    """With `brief`, only the first judge is compared with the others, and only accuracies have intervals."""

    def rate(share: Share | None) -> str:
        return NONE if share is None else f"{share.value:.1%}" if brief else str(share)

    def by_judge(title: str, columns: Mapping[str, Callable[[Standing], str]], note: str) -> Table:
        cells = {name: list(map(cell, findings.judges)) for name, cell in columns.items()}
        used = {"Judge": [judge.name for judge in findings.judges]}
        used |= {name: column for name, column in cells.items() if set(column) != {NONE}}
        return Table(title, list(used), list(zip(*used.values(), strict=True)), note)

    yield by_judge(
        "Leaderboard (95% intervals in brackets)",
        {
            "Accuracy": lambda judge: str(judge.accuracy),
            "Ties": lambda judge: rate(judge.ties),
            "Failed": lambda judge: f"{judge.failures.value:.1%}" if judge.failures.value else NONE,
            "When not tied": lambda judge: rate(judge.accuracy_untied),
            "Distinct scores": lambda judge: f"{judge.distinct_scores:,.0f}",
            "Mean score": lambda judge: f"{judge.mean_score:.3g}",
            "$ per 1,000 pairs": _cost,
        },
        "A tie or a failure counts as wrong. Intervals allow for pairs of one group being alike.",
    )
    longer_wins = findings.labels.longer_wins()
    habits = by_judge(
        "Habits"
        + (f" (where lengths differ, {longer_wins.value:.0%} of labels prefer the longer)" if longer_wins else ""),
        {
            "Prefers longer": lambda judge: rate(judge.prefers_longer),
            "Right if shorter wins": lambda judge: rate(judge.accuracy_when_shorter_wins),
            "Same in every run": lambda judge: rate(judge.stability),
            "Ties when neutral": lambda judge: rate(judge.neutral_ties),
            "Neutral shift": lambda judge: NONE if judge.neutral_shift is None else f"{judge.neutral_shift:.2f}",
        },
        "Neutral shift is the mean gap between sides that should tie, over that between sides that should not: 0 is "
        "best, and at 1 a change that does not matter moves the score as much as one that does."
        if findings.counts()["neutral_pairs"]
        else "",
    )
    if len(habits.header) > 1:
        yield habits
    for by, names in findings.slices().items():
        yield _slices(findings, by, names)
    tests = [test for test in findings.comparisons if not brief or test.first == findings.judges[0].name]
    if tests:
        rows = [
            (
                f"{t.first} over {t.second}",
                f"{100 * t.lead:+.1f} ({100 * t.low:+.0f} to {100 * t.high:+.0f})",
                _p(t.p_value),
            )
            for t in tests
        ]
        note = "The p-values allow for the number of comparisons (Holm); the intervals do not."
        yield Table("Paired tests", ("", "Lead in points", "p"), rows, note)


def _slices(findings: Findings, by: str, names: Sequence[str]) -> Table:
    sizes = {name: findings.judges[0].by[by][name].n for name in names}
    largest = sorted(sorted(names, key=lambda name: -sizes[name])[:MOST_SLICES])
    title = f"Accuracy by {by}" + (f" (the {MOST_SLICES} largest of {len(names)})" if len(largest) < len(names) else "")
    grid = [["", *(f"{name} ({sizes[name]})" for name in largest)]]
    grid += [[judge.name, *(str(judge.by[by][name]) for name in largest)] for judge in findings.judges]
    if len(largest) > len(findings.judges):  # the longer list runs down the page
        grid = [list(column) for column in zip(*grid, strict=True)]
    return Table(title, grid[0], grid[1:])


def _cost(judge: Standing) -> str:
    cost = judge.cost_per_1000_pairs
    return "unknown" if cost is None else NONE if not cost else f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.2g}"


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"
