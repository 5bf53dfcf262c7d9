"""`--max-calls` and `--max-cost` across machines: each task may spend only the allowance set aside for it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Allowance:
    """Calls and dollars. Infinite where there is no cap."""

    calls: float = 0
    cost: float = 0.0

    def __add__(self, other: "Allowance") -> "Allowance":
        return Allowance(self.calls + other.calls, self.cost + other.cost)

    def covers(self, other: "Allowance") -> bool:
        return self.calls >= other.calls and self.cost >= other.cost

    def caps(self) -> tuple[int | None, float | None]:
        return None if math.isinf(self.calls) else int(self.calls), None if math.isinf(self.cost) else self.cost


class Ledger:
    """What is spent and what is out on loan never add up to more than the caps."""

    def __init__(self, max_calls: int | None, max_cost: float | None) -> None:
        self._caps = Allowance(math.inf if max_calls is None else max_calls, math.inf if max_cost is None else max_cost)
        self._spent = Allowance()
        self._lent: list[Allowance] = []

    def lend(self, wanted: Allowance) -> tuple[Allowance, bool] | None:
        """An allowance, and whether it is all that is left. None means wait: another task may not need all it holds.

        What is left goes to one task, not in crumbs to several, so that it buys the earliest rows.
        """
        held = sum(self._lent, self._spent)
        left = Allowance(_less(self._caps.calls, held.calls), _less(self._caps.cost, held.cost))
        last = not left.covers(wanted)
        if last and self._lent:
            return None
        loan = left if last else Allowance(_if_capped(wanted.calls, left.calls), _if_capped(wanted.cost, left.cost))
        self._lent.append(loan)
        return loan, last

    def settle(self, loan: Allowance, spent: Allowance | None) -> None:
        """`spent` is None when the task was lost. Nobody knows what it bought, so all of its loan counts."""
        self._lent.remove(loan)
        self._spent += loan if spent is None else spent


def _less(cap: float, held: float) -> float:
    return cap if math.isinf(cap) else max(0, cap - held)


def _if_capped(wanted: float, left: float) -> float:
    return left if math.isinf(left) else wanted
