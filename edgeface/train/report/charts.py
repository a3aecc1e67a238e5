"""SVG charts for the reports and the papers' plots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.report.templates import load_template

# `_WIDTH_PIXELS` fits a mobile viewport without downscaling the labels.
_WIDTH_PIXELS, _HEIGHT_PIXELS = 290, 170
_MAX_COLUMNS = 3


@dataclass(frozen=True)
class ChartAxis:
    """A linear or logarithmic axis that spans from its lowest tick to its highest."""

    title: str
    ticks: Mapping[float, str]
    log: bool = False

    @classmethod
    def from_values(cls, title: str, values: Sequence[float] | Array, log: bool = False) -> Self:
        """Create an axis with round-number ticks that enclose `values`."""
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        if log:
            first_tick = math.floor(math.log10(low))
            powers = range(first_tick, max(math.ceil(math.log10(high)), first_tick + 1) + 1)
            return cls(title, {10.0**power: f"{10.0**power:,g}" for power in powers}, log)
        span = high - low or abs(high) / 10 or 1
        unit = 10.0 ** math.floor(math.log10(span / 4))
        step = next(unit * factor for factor in (1, 2, 5, 10) if span <= 4 * unit * factor)
        first_tick = math.floor(low / step + 1e-9)
        multiples = range(first_tick, max(math.ceil(high / step - 1e-9), first_tick + 1) + 1)
        return cls(title, {multiple * step: f"{multiple * step:,.6g}" for multiple in multiples})

    @classmethod
    def from_categories(cls, title: str, names: Sequence[str]) -> Self:
        """Create a categorical axis on which `names[i]` is at position i."""
        return cls(title, {-0.5: "", **dict(enumerate(names)), len(names) - 0.5: ""})

    def normalize_values(self, values: Sequence[float] | Array | float) -> Array:
        """Map `values` to positions along the axis, clipped to the range 0 to 1."""
        bounds = np.array([min(self.ticks), max(self.ticks)], float)
        clipped = np.clip(values, *bounds)
        if self.log:
            clipped, bounds = np.log(clipped), np.log(bounds)
        return np.asarray(np.interp(clipped, bounds, [0, 1]))


@dataclass(frozen=True)
class ChartSeries:
    """A data series. NaN points are omitted. If `colour` is None, the series index selects it."""

    name: str
    xs: Sequence[float] | Array
    ys: Sequence[float] | Array
    style: Literal["line", "area", "points", "dashed", "bars"] = "line"
    colour: int | None = None


@dataclass(frozen=True)
class Chart:
    """Data series on two axes, with a legend."""

    title: str
    note: str
    x: ChartAxis
    y: ChartAxis
    series: Sequence[ChartSeries]
    # (label, x, y) of a point, or of a vertical line if y is None.
    marker: tuple[str, float, float | None] | None = None
    heat_map: Sequence[Sequence[float]] = ()  # rows from the top, of intensities from 0 to 1

    def to_pixel_x(self, value: float) -> float:
        """Return the horizontal pixel coordinate of `value`."""
        return round(_WIDTH_PIXELS * float(self.x.normalize_values(value)), 1)

    def to_pixel_y(self, value: float) -> float:
        """Return the vertical pixel coordinate of `value`, measured from the top."""
        return round(_HEIGHT_PIXELS * (1 - float(self.y.normalize_values(value))), 1)

    def to_pixel_points(self, series: ChartSeries) -> list[tuple[float, float]]:
        """Return the pixel coordinates of the points in `series`, omitting NaN values."""
        xs, ys = (
            _WIDTH_PIXELS * self.x.normalize_values(series.xs),
            _HEIGHT_PIXELS * (1 - self.y.normalize_values(series.ys)),
        )
        return [(x, y) for x, y in np.stack([xs, ys], 1).round(1).tolist() if not math.isnan(y)]


def render_svg(charts: Sequence[Chart]) -> bytes:
    """Render `charts` in a grid as one SVG image, usable as a file or inline in HTML."""
    column_count = 2 if len(charts) == 4 else min(len(charts), _MAX_COLUMNS)
    svg = load_template("charts.svg").render(
        charts=charts, columns=column_count, width=_WIDTH_PIXELS, height=_HEIGHT_PIXELS
    )
    return svg.encode(errors="replace")
