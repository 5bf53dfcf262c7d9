"""The geometry of plots. The `plot` macro in templates/plots.html draws them as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

WIDTH, HEIGHT = 520, 340
LEFT, RIGHT, TOP, BOTTOM = 56, 14, 12, 46


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    start: float  # in pixels
    end: float
    whole: bool = False  # no ticks between whole numbers
    names: Sequence[str] = ()  # shown in place of 0, 1, 2 and so on

    @classmethod
    def around(cls, title: str, values: Sequence[float], start: float, end: float) -> "Axis":
        low, high = min(values), max(values)
        margin = 0.07 * (high - low) or 0.5
        return cls(title, low - margin, high + margin, start, end)

    def place(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[str, float]]:
        """About five round values, with their places."""
        if self.names:
            return [(name, self.place(n)) for n, name in enumerate(self.names)][:: math.ceil(len(self.names) / 3)]
        rough = max((self.high - self.low) / 6, self.whole)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        values = [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(f"{value:g}", self.place(value)) for value in values]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    title: str = ""
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    points: Sequence[Point]
    width: int = WIDTH
    height: int = HEIGHT
    joined: bool = False


def scatter(points: Sequence[Point], x_title: str, y_title: str) -> Plot:
    x = Axis.around(x_title, [point.x for point in points], LEFT, WIDTH - RIGHT)
    return Plot(x, Axis.around(y_title, [point.y for point in points], HEIGHT - BOTTOM, TOP), points)


def line(points: Sequence[Point], x_title: str, y_title: str) -> Plot:
    """For counts along x. The y axis spans at least a fifth, so that noise does not look like a trend."""
    plot, heights = scatter(points, x_title, y_title), [point.y for point in points]
    middle = (min(heights) + max(heights)) / 2
    y = Axis.around(y_title, [*heights, middle - 0.1, middle + 0.1], HEIGHT - BOTTOM, TOP)
    return replace(plot, x=replace(plot.x, whole=True), y=y, joined=True)


def series(points: Sequence[Point], names: Sequence[str], x_title: str, y_title: str) -> Plot:
    """For one point with an interval at each of `names`, with x counting from zero."""
    x = Axis(x_title, -0.7, len(names) - 0.3, LEFT + 30, WIDTH - RIGHT - 30, names=names)
    heights = [end for point in points for end in point.interval or (point.y,)]
    return Plot(x, Axis.around(y_title, heights, HEIGHT - BOTTOM, TOP), points, joined=True)
