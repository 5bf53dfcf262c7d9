"""Improve the prompt of a τ-bench airline agent, with a learned metric as the reward. Needs `steelyard[tau]`.

python -m runs.examples.optimize_tau_agent METRIC_FOLDER MODEL [API_BASE]
"""

import sys

import steelyard


def main(metric: str, lm: str, api_base: str | None = None, tasks: int = 12, rollouts: int = 120) -> None:
    result = steelyard.optimize(
        metric=metric,
        domain="airline",
        prompt="You are an airline's chat assistant. Keep customers happy.",
        examples=range(tasks),
        test=range(25, 25 + tasks),  # the metric should not have learned from these either
        rollouts=rollouts,
        trials=1,
        lm=lm,
        api_base=api_base,
        out="optimized",
    )
    for row in result.standings():
        print(*(cell.ljust(26) for cell in row))
    print(result.diff, result.arms[0].verdict(), *result.warnings, sep="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:4])
