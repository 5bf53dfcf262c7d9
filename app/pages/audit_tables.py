"""An audit's figures as tables of text, for the terminal and the page alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from steelyard.core.stats.shares import Share
from steelyard.optimizers.audit.result import Findings, JudgeReport

MOST_SLICES = 30
NONE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    id: str = ""  # its anchor on the page


def tables(findings: Findings, *, brief: bool = False) -> Iterator[Table]:
    """With `brief`, only the first judge is compared with the others, and only accuracies have intervals."""

    def rate(share: Share | None) -> str:
        return NONE if share is None else f"{share.value:.1%}" if brief else str(share)

    def by_judge(anchor: str, title: str, columns: Mapping[str, Callable[[JudgeReport], str]], note: str) -> Table:
        cells = {name: list(map(cell, findings.judges)) for name, cell in columns.items()}
        used = {"Judge": [judge.name for judge in findings.judges]}
        used |= {name: column for name, column in cells.items() if set(column) != {NONE}}
        return Table(title, list(used), list(zip(*used.values(), strict=True)), note, anchor)

    yield by_judge(
        "leaderboard",
        "Leaderboard",
        {
            "Accuracy": lambda judge: str(judge.accuracy),
            "Ties": lambda judge: rate(judge.ties),
            "Failed": lambda judge: f"{judge.failures.value:.1%}" if judge.failures.value else NONE,
            "Right when not tied": lambda judge: rate(judge.accuracy_untied),
            "Distinct scores": lambda judge: f"{judge.distinct_scores:,.0f}",
            "Mean score": lambda judge: f"{judge.mean_score:.3g}",
            "$ per 1,000 pairs": _cost,
        },
        "A tie or a failure counts as wrong. Brackets hold 95% intervals, which allow for pairs that share a task.",
    )
    yield Table(
        "Baselines that never read what the agent said",
        ("Rule", "Accuracy", "Ties"),
        [(baseline.name, str(baseline.accuracy), rate(baseline.ties)) for baseline in findings.baselines],
        "A judge is worth its cost only if it beats these. Length is the number of words that the agent wrote.",
        "baselines",
    )
    habits = by_judge(
        "habits",
        "Bias and stability",
        {
            "Prefers longer": lambda judge: rate(judge.prefers_longer),
            "Right when shorter is better": lambda judge: rate(judge.accuracy_when_shorter_wins),
            "Same in every run": lambda judge: rate(judge.stability),
            "Ties on equal pairs": lambda judge: rate(judge.neutral_ties),
            "Neutral shift": lambda judge: NONE if judge.neutral_shift is None else f"{judge.neutral_shift:.2f}",
        },
        "Equal pairs differ only in ways that should not matter. Neutral shift is how far that moves a judge's score, "
        "relative to a real difference: 0 is best, and 1 means just as far."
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
        note = "The p-values are corrected for the number of comparisons (Holm). The intervals are not."
        header = "Comparison", "Lead in points (uncorrected interval)", "Corrected p"
        yield Table("Paired tests", header, rows, note, "tests")


def _slices(findings: Findings, by: str, names: Sequence[str]) -> Table:
    sizes = {name: findings.judges[0].by[by][name].n for name in names}
    largest = sorted(sorted(names, key=lambda name: -sizes[name])[:MOST_SLICES])
    title = f"Accuracy by {by}" + (f" (the {MOST_SLICES} largest of {len(names)})" if len(largest) < len(names) else "")
    grid = [["", *(f"{name} ({sizes[name]})" for name in largest)]]
    grid += [[judge.name, *(str(judge.by[by][name]) for name in largest)] for judge in findings.judges]
    if len(largest) > len(findings.judges):  # the longer list runs down the page
        grid = [list(column) for column in zip(*grid, strict=True)]
    return Table(title, grid[0], grid[1:], id=by)


def _cost(judge: JudgeReport) -> str:
    cost = judge.cost_per_1000_pairs
    return "unknown" if cost is None else NONE if not cost else f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.2g}"


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"
