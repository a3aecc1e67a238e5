"""A self-contained HTML report, without scripts, external requests or face images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeface.bundle.archive import Bundle
from edgeface.bundle.description import describe_bundle
from edgeface.common.errors import InvalidFileError
from edgeface.train.report.charts import Chart, render_svg
from edgeface.train.report.templates import load_template

_GENERATOR_TAG = b'<meta name="generator" content="edgeface">'
_MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class ReportSection:
    """A titled list of (person or file, detail) rows."""

    title: str
    note: str
    rows: Sequence[tuple[str, str]]

    @classmethod
    def from_files(cls, title: str, rows: Sequence[tuple[Path, str]]) -> ReportSection:
        """Create a section of `rows`, with paths relative to the common directory in `note`."""
        paths = [path.absolute() for path, _ in rows]
        try:
            common_directory = os.path.commonpath([path.parent.parent for path in paths])
        except ValueError:  # `paths` is empty or spans several drives
            return cls(title, "", [(str(path), detail) for path, detail in rows])
        relative_paths = [path.relative_to(common_directory).as_posix() for path in paths]
        return cls(
            title,
            f"In {common_directory}",
            list(zip(relative_paths, (row[1] for row in rows), strict=True)),
        )


@dataclass(frozen=True)
class HtmlReport:
    """The content of a report, in display order."""

    title: str
    recommendations: Sequence[str]
    no_action_message: str  # shown if `recommendations` is empty
    weak_enrolments: ReportSection
    results: Mapping[str, str]
    sections: Sequence[ReportSection]
    charts: Sequence[Chart]

    def render_html(self, bundle: Bundle) -> bytes:
        """Return the report as UTF-8 HTML, ending with a description of `bundle`."""
        figures = [(render_svg([chart]).decode(), chart.note) for chart in self.charts]
        page = load_template("page.html").render(
            vars(self), figures=figures, bundle=describe_bundle(bundle)
        )
        return page.encode(errors="replace")


def format_warning(warning: str) -> str:
    """Format `warning` as a sentence. It is not capitalised, because it may start with a name."""
    return f"Warning: {warning}."


def format_name_list(names: Sequence[str]) -> str:
    """Join `names` for a sentence, abbreviating lists longer than `_MAX_LISTED_NAMES`."""
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[: _MAX_LISTED_NAMES - 1], f"{len(names) - _MAX_LISTED_NAMES + 1:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def check_report_path(path: Path) -> None:
    """Raise InvalidFileError if `path` exists and is not a previously generated report."""
    if path.exists():
        with path.open("rb") as stream:
            if _GENERATOR_TAG not in stream.read(400):
                raise InvalidFileError(
                    f"the report would overwrite output path {path}, which is not a report",
                    path=path,
                )
