"""The charts of the training and evaluation reports."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from edgeface.bundle.embedder_selection import FEATURE_MAP_SIDE, FREQUENCY_COUNT
from edgeface.common.arrays import Array
from edgeface.model.textons import TextonHistogram
from edgeface.model.texture import TextureModel
from edgeface.train.binomial_rates import format_percent
from edgeface.train.report.charts import Chart, ChartAxis, ChartSeries

_MIN_PLOTTED_RATE = 1e-6


def plot_score_histogram(scores_by_group: Mapping[str, Array], threshold: float) -> Chart:
    """Plot a peak-normalised histogram of each of `scores_by_group`, and mark `threshold`."""
    bin_edges = np.linspace(-0.2, 1, 61)
    series = []
    for name, scores in scores_by_group.items():
        if len(scores):
            counts = np.histogram(np.clip(scores, bin_edges[0], bin_edges[-1]), bin_edges)[0]
            heights = np.pad((counts / counts.max()).repeat(2), 1)
            series.append(ChartSeries(name, bin_edges.repeat(2), heights, "area"))
    x_axis = ChartAxis("score", {tick / 5: f"{tick / 5:g}" for tick in range(-1, 6)})
    y_axis = ChartAxis("relative frequency", {0: "0", 0.5: "½", 1: "1"})
    note = "A person with a high false-match risk has a higher threshold."
    return Chart(
        "Scores", note, x_axis, y_axis, series, (f"threshold {threshold:.2f}", threshold, None)
    )


def plot_error_tradeoff(
    false_accept_rates: Array,
    false_reject_rates: Array,
    operating_point: tuple[float, float],
    note: str,
) -> Chart:
    """Plot the detection error trade-off (DET) curve, and mark `operating_point`."""
    ticks = {10.0**power: format_percent(10.0**power) for power in range(-6, 1, 2)}
    y_limit = next(
        y_limit for y_limit in (0.1, 0.4, 1.0, 2.0) if y_limit > 1.5 * operating_point[1]
    )
    y_axis = ChartAxis(
        "false reject rate",
        {tick: format_percent(tick) for tick in np.linspace(0, min(y_limit, 1), 5)},
    )
    visible_mask = (false_accept_rates >= _MIN_PLOTTED_RATE) | (
        np.roll(false_accept_rates, 1) >= _MIN_PLOTTED_RATE
    )
    series = [
        ChartSeries(
            "threshold sweep", false_accept_rates[visible_mask], false_reject_rates[visible_mask]
        )
    ]
    x_axis = ChartAxis("false accept rate", ticks, log=True)
    return Chart("Error trade-off", note, x_axis, y_axis, series, ("this bundle", *operating_point))


def plot_convergence(name: str, history: Sequence[float], metric_name: str) -> Chart:
    """Plot `history`, the best value of `metric_name` per generation of the search `name`."""
    generations = np.arange(1, len(history) + 1)
    x_axis = ChartAxis("generation", {1: "1", max(len(history), 2): str(max(len(history), 2))})
    series = [ChartSeries("best so far", generations, history)]
    return Chart(name, "", x_axis, ChartAxis.from_values(metric_name, history), series)


def plot_pareto_front(
    front: Sequence[tuple[int, float]], selected_point: tuple[int, float], note: str
) -> Chart:
    """Plot the Pareto `front` and `selected_point`. A point is (bytes, true accept rate)."""
    sizes_kilobytes, accept_percentages = (np.array(front) * (1e-3, 100)).T
    return Chart(
        "Size against accuracy",
        note,
        ChartAxis.from_values("KB", [0, *sizes_kilobytes, selected_point[0] / 1000]),
        ChartAxis.from_values(
            "true accept rate, %", [*accept_percentages, 100 * selected_point[1]]
        ),
        [ChartSeries("the best model of each size", sizes_kilobytes, accept_percentages, "points")],
        ("this bundle", selected_point[0] / 1000, 100 * selected_point[1]),
    )


def plot_selected_coefficients(texture: TextureModel) -> Chart:
    """Plot the number of coefficients that `texture` selects per face cell, as a heat map."""
    textons, indices = cast("TextonHistogram", texture.embedder[0]), texture.selected_indices
    cell_count = textons.rows * textons.columns
    counts = np.bincount(np.array(indices) % cell_count, minlength=cell_count)
    half_face = counts.reshape(textons.rows, textons.columns) / counts.max()
    return Chart(
        "Selected coefficients",
        f"Where on the face the {len(indices):,} selected coefficients lie: up to {counts.max()} "
        "in a cell. Each sums a cell and its mirror image.",
        ChartAxis("", {0: "left", 0.5: "nose", 1: "right"}),
        ChartAxis("", {0: "chin", 1: "brow"}),
        [],
        heat_map=np.hstack([half_face, half_face[:, ::-1]]).round(2).tolist(),
    )


def plot_selected_frequencies(frequencies: Sequence[int]) -> Chart:
    """Plot the selected DCT `frequencies` of the embedder's last feature map, as a heat map."""
    is_selected, highest = np.isin(range(FREQUENCY_COUNT), frequencies), str(FEATURE_MAP_SIDE - 1)
    return Chart(
        "Selected coefficients",
        f"The {len(frequencies)} of {FREQUENCY_COUNT} DCT frequencies of the network's last "
        "feature map that the embedding uses.",
        ChartAxis("horizontal frequency", {0: "0", 1: highest}),
        ChartAxis("vertical frequency", {0: highest, 1: "0"}),
        [],
        heat_map=is_selected.reshape(FEATURE_MAP_SIDE, -1).astype(float).tolist(),
    )
