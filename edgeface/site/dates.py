"""Parses dates in common human and spreadsheet formats. An ambiguous date is an error."""

import contextlib
import functools
import re
from collections.abc import Iterable
from datetime import date, datetime

from edgeface.site.spreadsheet import quote_cell
from edgeface.storage.site.records import DateOrder

_TEMPLATE_BY_ORDER = {
    "ymd": "{year} {month} %d",
    "dmy": "%d {month} {year}",
    "mdy": "{month} %d {year}",
}
# A date with a month name does not determine the field order of a file's numeric dates.
_ORDER_BY_FORMAT = {
    template.format(month=month, year=year): order if month == "%m" else f"named {order}"
    for order, template in _TEMPLATE_BY_ORDER.items()
    for month in ("%m", "%b", "%B")
    for year in ("%Y", "%y")
    # Exclude the implausible "27 Mar 05" for 5 March 2027, which would make dates ambiguous.
    if not (order == "ymd" and year == "%y" and month != "%m")
}
_MIDNIGHT_SUFFIX_PATTERN = re.compile(
    r"[ T](0?0:00(:00(\.0+)?)?Z?|12:00(:00)? ?AM)$", re.IGNORECASE
)
_END_OF_DAY_SUFFIX_PATTERN = re.compile(
    r"[ T](23:59(:\d\d(\.\d+)?)?Z?|11:59(:\d\d)? ?PM)$", re.IGNORECASE
)
_MAX_TEXT_LENGTH = 40


class AmbiguousDateError(ValueError):
    """The date text parses to different dates in different field orders."""


def parse_date(text: str, date_order: DateOrder | None = None) -> date:
    """Parse `text`. Raise ValueError with a user-facing message if it is invalid or ambiguous."""
    date_by_order = _parse_date_in_every_order(text)
    if date_order and date_order in date_by_order:
        return date_by_order[date_order]
    candidate_dates = set(date_by_order.values())
    if len(candidate_dates) > 1:
        choices = " or ".join(map(str, sorted(candidate_dates)))
        raise AmbiguousDateError(f"the date {text!r} is ambiguous; write {choices}")
    if not candidate_dates:
        raise ValueError(
            f"the text {quote_cell(text)} is not a date; expected a format such as 2030-12-31"
            + ("; if it is a serial number, format the cell as a date" if text.isdecimal() else "")
        )
    return candidate_dates.pop()


def is_ambiguous_date(text: str, date_order: DateOrder | None) -> bool:
    """Return whether `text` parses to several dates, and `date_order` selects none of them."""
    date_by_order = _parse_date_in_every_order(remove_end_of_day_suffix(text))
    return date_order not in date_by_order and len(set(date_by_order.values())) > 1


def remove_end_of_day_suffix(text: str) -> str:
    """Return `text` without a trailing 23:59, which is redundant in an inclusive end date."""
    return _END_OF_DAY_SUFFIX_PATTERN.sub("", text)


def select_date_order(texts: Iterable[str], configured_order: DateOrder | None) -> DateOrder | None:
    """Return the order on which `configured_order` and the unambiguous `texts` agree, or None."""
    only_orders = {
        next(iter(date_by_order))
        for text in texts
        if len(date_by_order := _parse_date_in_every_order(remove_end_of_day_suffix(text))) == 1
    }
    is_day_first, is_month_first = (
        order in only_orders or order == configured_order for order in ("dmy", "mdy")
    )
    if is_day_first == is_month_first:
        return None
    return "dmy" if is_day_first else "mdy"


@functools.lru_cache(4096)  # expiry dates repeat, and each strptime attempt is slow
def _parse_date_in_every_order(text: str) -> dict[str, date]:
    date_text = _MIDNIGHT_SUFFIX_PATTERN.sub("", text) if len(text) <= _MAX_TEXT_LENGTH else ""
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d|20\d{6}", date_text):
            return {"ymd": date.fromisoformat(date_text)}
    normalized_text = re.sub(r"[-/.,\s年月日]+|(?<=\d)(st|nd|rd|th)\b", " ", date_text).strip()
    has_letters = any(map(str.isalpha, normalized_text))
    date_by_order = {}
    for date_format, order in _ORDER_BY_FORMAT.items():
        if has_letters != ("%m" in date_format):
            with contextlib.suppress(ValueError):
                date_by_order[order] = datetime.strptime(normalized_text, date_format).date()
    return date_by_order
