"""How many draws survive each stage, and what a kept pair costs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from steelyard.core.lm.usage import Usage
from steelyard.core.pair_file import PairRecord
from steelyard.optimizers.synthesis.files import KEPT, beside
from steelyard.optimizers.synthesis.generation import IDENTICAL, LEAKED, better_side_broke_policy, rejected_by


@dataclass(frozen=True)
class Stage:
    name: str
    pairs: int  # still standing after this stage
    first_draws: int  # of those, the ones that needed no retry
    calls: int
    tokens: int
    cost: float | None  # None when a price is not known
    tokens_per_pair: float | None  # of this stage and those before it, for each pair still standing
    cost_per_pair: float | None


@dataclass(frozen=True)
class Synthesis:
    """What the files hold, earlier runs included. `usage` and `failures` are this run's alone."""

    out: Path
    cells: int
    wanted: int
    pairs: int
    draws: int
    outcomes: Mapping[str, int]
    stages: Sequence[Stage]
    kept_by: Mapping[str, Mapping[str, int]]  # criterion, domain and gap
    failures: int
    usage: Usage
    warnings: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"out": str(self.out), "draws_file": str(beside(self.out, "draws"))}


def summarize(
    out: Path, cells: int, wanted: int, draws: Sequence[PairRecord], judges: int, failures: Sequence[str], usage: Usage
) -> Synthesis:
    outcomes = Counter(draw.provenance["filter_outcome"] for draw in draws)
    kept = [draw for draw in draws if draw.provenance["filter_outcome"] == KEPT]
    kept_by = {by: dict(Counter(sorted(getattr(d, by) for d in kept))) for by in ("criterion", "domain", "gap")}
    cut_short = sum(set(draw.provenance["endings"].values()) != {"finished"} for draw in kept)
    warnings = []
    if failures:
        cause, times = Counter(failures).most_common(1)[0]
        warnings.append(
            f"{len(failures)} draws failed, and count as neither kept nor rejected. Run the same command again to "
            f"retry those still needed. The commonest cause ({times}): {cause}"
        )
    if outcomes[IDENTICAL] > len(draws) / 2:
        warnings.append("Most pairs had identical sides. Check that the agent follows the instruction it is given.")
    if outcomes[LEAKED] > len(draws) / 2:
        warnings.append("Most rollouts quoted their instruction. Put it in the agent's system prompt, as a secret.")
    if cut_short:
        warnings.append(f"In {cut_short} of {len(kept)} pairs a rollout ended at the step cap or after 10 tool errors.")
    if broke := sum(map(better_side_broke_policy, draws)):
        warnings.append(f"The filter rejected {broke} of {len(draws)} draws because the better side broke the policy.")
    if judges and (unchecked := sum(not _policy_checked(draw) for draw in kept)):
        warnings.append(f"In {unchecked} of {len(kept)} pairs no filter judge said whether the policy was kept.")
    if not judges:
        warnings.append("No filter checked these labels. In PADMÉ's study people agreed with 73% of such labels.")
    stages = _stages(draws, judges)
    return Synthesis(
        out, cells, wanted, len(kept), len(draws), dict(outcomes), stages, kept_by, len(failures), usage, warnings
    )


def _policy_checked(draw: PairRecord) -> bool:
    return any(sides is not None for sides in draw.provenance.get("broke_policy", ()))


def _stages(draws: Sequence[PairRecord], judges: int) -> list[Stage]:
    used: defaultdict[str, Usage] = defaultdict(Usage)
    for draw in draws:
        for name, usage in draw.provenance["usage"].items():
            used[name].add(Usage(**usage))
    drops: dict[str, tuple[str, ...]] = {"steering": (), "rollouts": (IDENTICAL, LEAKED)}
    drops |= {f"judge{stage}": (rejected_by(stage),) for stage in range(1, judges + 1)}
    stages, so_far = [], Usage()
    for name, dropped in drops.items():
        draws = [draw for draw in draws if draw.provenance["filter_outcome"] not in dropped]
        so_far.add(used[name])
        stages.append(
            Stage(
                name,
                pairs=len(draws),
                first_draws=sum(draw.provenance["attempt"] == 1 for draw in draws),
                calls=used[name].calls,
                tokens=used[name].prompt_tokens + used[name].completion_tokens,
                cost=used[name].cost,
                tokens_per_pair=(so_far.prompt_tokens + so_far.completion_tokens) / len(draws) if draws else None,
                cost_per_pair=so_far.cost / len(draws) if draws and so_far.cost is not None else None,
            )
        )
    return stages
