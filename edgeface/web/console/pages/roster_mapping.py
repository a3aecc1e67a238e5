"""The form for a spreadsheet's import format: encoding, date order, columns and statuses."""

import contextlib
from dataclasses import dataclass

from edgeface.common.errors import EdgefaceError
from edgeface.site import list_mapping
from edgeface.site.list_mapping import ListMappingReport
from edgeface.site.roster_columns import COLUMN_NAMES
from edgeface.site.spreadsheet import RosterError
from edgeface.storage.site.records import DateOrder, ListFormat
from edgeface.web.common import forms
from edgeface.web.common.message_formatting import format_error

# Unmapped statuses sort first, so those beyond this limit appear as earlier ones are mapped.
MAX_STATUS_FIELDS = 50
_ENCODING_LABELS = {
    "utf-8": "Unicode (UTF-8)",
    "cp1252": "Western European (Windows-1252)",
    "mac-roman": "Western European (Macintosh)",
    "cp1250": "Central European (Windows-1250)",
    "cp1251": "Cyrillic (Windows-1251)",
    "cp1253": "Greek (Windows-1253)",
    "cp1254": "Turkish (Windows-1254)",
    "cp1255": "Hebrew (Windows-1255)",
    "cp1256": "Arabic (Windows-1256)",
    "cp1257": "Baltic (Windows-1257)",
    "cp874": "Thai (Windows-874)",
    "cp932": "Japanese (Shift JIS)",
    "cp949": "Korean (EUC-KR)",
    "gb18030": "Simplified Chinese (GB 18030)",
    "cp950": "Traditional Chinese (Big5)",
    "utf-16-le": "Unicode (UTF-16)",
}
_DATE_ORDER_LABELS: dict[DateOrder, str] = {
    "dmy": "Day first: 31/12/2030",
    "mdy": "Month first: 12/31/2030",
}
_COLUMN_LABELS = {name: name.replace("-", " ").capitalize() for name in COLUMN_NAMES} | {
    "id": "Member ID",
    "facility": "Facility code",
    "card": "Card number",
    "days": "Weekdays",
    "starts": "First day",
    "expires": "Last day",
    "mode": "Entry mode",
    "ignore": "Skip this column",
}
_STATUS_LABELS = {"active": "Has access", "inactive": "No access"}


@dataclass(frozen=True)
class MappingField:
    """A select element. `value` is the current mapping, or "" if there is none."""

    name: str
    label: str
    value: str
    options: dict[str, str]
    hint: str = ""

    def get_new_value(self) -> str | None:
        """Return the submitted option, or None if it is unchanged or not one of `options`."""
        value = forms.get_text_field(self.name)
        return value if value and value != self.value and value in self.options else None


@dataclass(frozen=True)
class MappingForm:
    """The mapping fields of one spreadsheet, labelled with its headings and status values."""

    encoding: MappingField
    date_order: MappingField
    columns: list[MappingField]
    statuses: list[MappingField]
    needs_date_order: bool

    @property
    def is_incomplete(self) -> bool:
        """Whether a date, column or status has no mapping."""
        fields = (*self.columns, *self.statuses)
        return self.needs_date_order or not all(field.value for field in fields)

    def parse_overrides(self) -> ListFormat:
        """Return a `ListFormat` with only the changed fields, so that defaults are never stored."""
        date_order = self.date_order.get_new_value()
        return ListFormat(
            self.encoding.get_new_value(),
            next((order for order in _DATE_ORDER_LABELS if order == date_order), None),
            dict(
                list_mapping.build_column_item(field.label, value)
                for field in self.columns
                if (value := field.get_new_value())
            ),
            dict(
                list_mapping.build_status_item(field.label, value)
                for field in self.statuses
                if (value := field.get_new_value())
            ),
        )

    def describe_error(self, error: EdgefaceError) -> str:
        """Return the page text for `error`, without the command-line options in its message."""
        columns = {field.value for field in self.columns}
        if "encoding" in error.values:
            label = self.encoding.options[self.encoding.value]
            return f"The file is not {label} text. Choose its encoding."
        if "headings" in error.values:
            return "Some columns are unknown, and might restrict access. Choose what each holds."
        if "column" in error.values:
            column = str(error.values["column"])
            if sum(field.value == column for field in self.columns) > 1:
                return f"Only one column can be “{_COLUMN_LABELS[column]}”. Skip the others."
            if column == "status" and not any(field.value for field in self.statuses):
                return "No status is known. Choose which ones have access, or skip that column."
        if "no header found" in str(error):
            if not columns:
                return "The file is empty."
            return "Choose the column with the name, or those with the first and last name."
        return format_error(str(error).removeprefix("the list: "))


def build_mapping_form(content: bytes, list_format: ListFormat) -> MappingForm:
    """Return the mapping form for the spreadsheet `content`, parsed with `list_format`."""
    report = _inspect_content(content, list_format)
    encoding = list_format.encoding or "utf-8"
    encoding_options = _ENCODING_LABELS | {encoding: _ENCODING_LABELS.get(encoding, encoding)}
    # A saved date order can be changed, but not cleared.
    date_options = {} if list_format.date_order else {"": "Detect from the dates"}
    date_options.update(_DATE_ORDER_LABELS.items())
    statuses = sorted(report.is_active_by_status.items(), key=lambda item: item[1] is not None)
    meanings = {None: "", True: "active", False: "inactive"}
    return MappingForm(
        MappingField("encoding", "Encoding", encoding, encoding_options),
        MappingField("date_order", "Date order", list_format.date_order or "", date_options),
        [
            _build_mapping_field(
                f"column-{index}", heading, column, _COLUMN_LABELS, report.sample_by_heading
            )
            for index, (heading, column) in enumerate(report.column_by_heading.items())
        ],
        [
            _build_mapping_field(f"status-{index}", status, meanings[is_active], _STATUS_LABELS, {})
            for index, (status, is_active) in enumerate(statuses[:MAX_STATUS_FIELDS])
        ],
        report.needs_date_order,
    )


def _build_mapping_field(
    name: str, label: str, value: str | None, options: dict[str, str], hints: dict[str, str]
) -> MappingField:
    options = options if value else {"": "Choose…"} | options
    return MappingField(name, label, value or "", options, hints.get(label, ""))


def _inspect_content(content: bytes, list_format: ListFormat) -> ListMappingReport:
    """Return the mapping report of `content`, suppressing RosterError, which the import reports."""
    for inspect_content in (list_mapping.inspect_list, list_mapping.inspect_headings):
        with contextlib.suppress(RosterError):
            return inspect_content(content, list_format)
    return ListMappingReport({}, {}, needs_date_order=False)
