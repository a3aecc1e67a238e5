"""The papers' plots, as one SVG image per method."""

from collections.abc import Sequence

import numpy as np

from edgeface.train.papers.experiment import PlotPanel
from edgeface.train.papers.reproduce import METHODS, ExperimentResult
from edgeface.train.report.charts import Chart, ChartAxis, ChartSeries, render_svg

_MAX_HISTORY_POINTS = 200  # a longer search history is subsampled and drawn on a logarithmic axis
_METRIC_LABELS_AND_SCALES = {
    "accuracy": ("accuracy, %", 100),
    "seconds": ("CPU seconds", 1),
    "fit_seconds": ("CPU seconds", 1),
    "bytes": ("KB", 1e-3),
    "features": ("coefficients", 1),
    "terms": ("vectors", 1),
}
# Keyed by colour index; a variant has the same colour in every panel.
ResultsByColor = dict[int, list[ExperimentResult]]


def render_method_plots(method: str, results: Sequence[ExperimentResult]) -> bytes | None:
    """Return an SVG of the panels of `method` that `results` has data for, or None if none."""
    variants = list(dict.fromkeys(result.variant for result in results))
    charts = []
    for panel in METHODS[method].PANELS:
        results_by_colour: ResultsByColor = {}
        for result in results:
            if _is_in_panel(result, panel):
                results_by_colour.setdefault(variants.index(result.variant), []).append(result)
                title = f"{panel.title} ({result.data})"
        if results_by_colour:
            charts.append(
                (_plot_sweep if panel.sweep else _plot_history)(title, panel, results_by_colour)
            )
    return render_svg(charts) if charts else None


def _is_in_panel(result: ExperimentResult, panel: PlotPanel) -> bool:
    if panel.sweep is None:
        return panel.field in result.search_histories
    return result.sweep_point is not None and result.sweep_point[0] == panel.sweep


def _plot_sweep(title: str, panel: PlotPanel, results_by_colour: ResultsByColor) -> Chart:
    label, scale = _METRIC_LABELS_AND_SCALES[panel.field]
    positions_by_colour = {
        colour: [result.sweep_point[1] for result in variant_results if result.sweep_point]
        for colour, variant_results in results_by_colour.items()
    }
    categories = list(
        dict.fromkeys(
            position
            for positions in positions_by_colour.values()
            for position in positions
            if isinstance(position, str)
        )
    )
    is_bar_chart, series = panel.sweep == "variant", []
    for colour, variant_results in results_by_colour.items():
        xs = [
            categories.index(position) if isinstance(position, str) else position
            for position in positions_by_colour[colour]
        ]
        variant, ys = (
            variant_results[0].variant,
            [scale * result.metrics[panel.field] for result in variant_results],
        )
        series.append(ChartSeries(variant, xs, ys, "bars" if is_bar_chart else "points", colour))
        published_percentages = 100 * np.array(
            [result.paper or np.nan for result in variant_results]
        )
        if (
            panel.field == "accuracy"
            and variant != "improved"
            and np.isfinite(published_percentages).any()
        ):
            series.append(
                ChartSeries(f"{variant}, in the paper", xs, published_percentages, "dashed", colour)
            )
    sweep_name = str(panel.sweep).partition(",")[0]
    x_values = np.concatenate([chart_series.xs for chart_series in series])
    x_axis = (
        ChartAxis.from_categories(sweep_name, categories)
        if categories
        else ChartAxis.from_values(sweep_name, x_values)
    )
    y_axis = ChartAxis.from_values(
        label, np.concatenate([[0] * is_bar_chart, *(chart_series.ys for chart_series in series)])
    )
    return Chart(title, "", x_axis, y_axis, series)


def _plot_history(title: str, panel: PlotPanel, results_by_colour: ResultsByColor) -> Chart:
    series, max_length = [], 1
    for colour, variant_results in results_by_colour.items():
        main_result = max(variant_results, key=lambda result: result.paper is not None)
        history = np.array(main_result.search_histories[panel.field])
        steps = np.unique(np.geomspace(1, len(history), _MAX_HISTORY_POINTS).round().astype(int))
        series.append(ChartSeries(main_result.variant, steps, history[steps - 1], colour=colour))
        max_length = max(max_length, len(history))
    values, is_long = (
        np.concatenate([chart_series.ys for chart_series in series]),
        max_length > _MAX_HISTORY_POINTS,
    )
    x_axis = ChartAxis.from_values("populations evaluated", [1, max_length], log=is_long)
    # The initial SFLA objective is far below zero; clip it so that it does not dominate the y
    # range.
    y_axis = ChartAxis.from_values(
        panel.field.partition(": ")[2], values.clip(min=0) if is_long else values
    )
    return Chart(title, "The best value so far, averaged over the runs.", x_axis, y_axis, series)
