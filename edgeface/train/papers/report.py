"""The Markdown report of a `reproduce` run: results, sweeps, assumptions and plots."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from edgeface.train.papers.reproduce import METHODS, ExperimentResult

HEADINGS = ("variant", "protocol", "paper %", "ours %", "sd", "seeds", "seconds", "bytes", "")


def format_result_cells(result: ExperimentResult, default_dataset_name: str) -> list[str]:
    """Return one cell of `result` for each of HEADINGS. The last cell contains notes."""
    metrics, notes = result.metrics, []
    if result.data != default_dataset_name:
        notes.append(f"on {result.data}, as a substitute for CAS-PEAL")
    if result.skipped_people:
        notes.append(f"{len(result.skipped_people)} skipped")
    if "gap" in metrics:
        notes.append(f"{max(metrics['gap'], 0):.2%} under libsvm's objective")
    if result.method == "wavelet-rvm" and result.paper:
        notes.append(f"{metrics['vectors']:.0f} vectors, {metrics['terms']:.1f} per machine")
    if result.method == "bpso-dct":
        notes.append(f"{metrics['features']:.0f} features")
    return [
        result.variant,
        result.protocol,
        "" if result.paper is None else f"{100 * result.paper:.5g}",
        f"{100 * metrics['accuracy']:.2f}",
        "" if result.spread is None else f"{100 * result.spread:.2f}",
        str(result.seeds),
        f"{metrics['seconds']:.2f}",
        f"{metrics['bytes']:,.0f}",
        "; ".join(notes),
    ]


def render_report(
    results: Sequence[ExperimentResult], dataset_name: str, plotted_methods: Sequence[str]
) -> bytes:
    """Return the report of `results`. It links METHOD.svg for each of `plotted_methods`."""
    lines = [
        f"# The published methods on {_escape_markdown(dataset_name)}",
        "",
        "Accuracy is the mean over seeds, with its standard deviation (sd). Seconds are CPU time",
        "for one fit and its probes, and bytes are those of the largest model.",
    ]
    for method, method_results in groupby(results, key=lambda result: result.method):
        lines += ["", f"## {method}", "", _format_row(HEADINGS), "|---" * len(HEADINGS) + "|"]
        lines += [_format_row(format_result_cells(each, dataset_name)) for each in method_results]
        lines += ["", "The published variant's assumptions, and its departures from the paper:", ""]
        lines += [f"- {assumption}" for assumption in METHODS[method].ASSUMPTIONS]
        if method in plotted_methods:
            lines += ["", f"![The plots of {method}]({method}.svg)"]
    return "\n".join([*lines, ""]).encode(errors="replace")


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, cells))} |"


def _escape_markdown(text: str) -> str:
    escaped = "".join(f"\\{char}" if char in "\\|<>[]*_`&" else char for char in text)
    return " ".join(escaped.split())
