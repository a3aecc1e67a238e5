"""Maps a roster's headings to columns, and parses the cells of each column."""

import difflib
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import date
from typing import get_args

from edgeface.access.access_list import MAX_NAME_LENGTH, EntryMode
from edgeface.access.schedule import parse_schedule
from edgeface.common.names import build_search_key, normalize_name
from edgeface.site.dates import parse_date, remove_end_of_day_suffix
from edgeface.site.spreadsheet import RosterError, quote_cell
from edgeface.storage.site.records import DateOrder, NameSelection

_HEADINGS_BY_COLUMN = {
    "name": "name fullname person member membername",
    "first-name": "firstname givenname forename",
    "last-name": "lastname surname familyname",
    # A bare "id" or "number" may be a row number, which changes when the sheet is sorted.
    "id": " ".join(
        owner + suffix
        for owner in ("member", "membership", "user", "employee", "staff", "student")
        for suffix in ("id", "no", "nr", "number")
    ),
    "facility": "facility facilitycode sitecode",
    "card": "card cardnumber cardno cardid badge badgenumber fob",
    "extra-cards": "extracards extracard",
    "schedule": "schedule hours accesshours",
    "days": "days weekdays accessdays",
    "starts": "starts startdate validfrom firstday",
    "expires": "expires expiry expirydate expireson expiration expirationdate validuntil until "
    "lastday",
    "groups": "groups group",
    "doors": "doors door",
    "mode": "mode entrymode",
    "status": "status active state memberstatus membershipstatus contactstatus",
}
IGNORED_COLUMN = "ignore"
COLUMN_NAMES = (*_HEADINGS_BY_COLUMN, IGNORED_COLUMN)
_COLUMN_BY_HEADING = {
    heading: column
    for column in _HEADINGS_BY_COLUMN
    for heading in _HEADINGS_BY_COLUMN[column].split()
}
# Allowlist: any other unknown heading might be a synonym for an access restriction column.
_IGNORED_HEADING_PATTERN = re.compile(
    r"(comment|remark|email|mail|phone|telephone|mobile|address|emergency|contact).*"
    r"|id|no|nr|number|row|index|tel|city|street|postcode|zip"
    r"|country|nickname|pronouns|title|jobtitle|department|company"
    r"|birthday|dateofbirth|dob|joined|membersince"
)
# Overrides the allowlist's prefixes, as in "Contact expiry".
_RESTRICTION_WORD_PATTERN = re.compile("status|active|expir|until|lapse|suspend|revoke|access")
_ACTIVE_STATUSES = {"active", "yes", "y", "true", "1", "x"}
_INACTIVE_STATUSES = {"", "no", "n", "false", "0", "inactive", "unlisted", "revoked", "suspended",
            "expired", "lapsed", "cancelled", "canceled", "pending", "left"}  # fmt: skip
# ="007" and '007 are spreadsheet notations that preserve leading zeros.
_INTEGER_PATTERN = re.compile(r"""="([0-9]{1,20})"|'?([0-9]{1,20})(?:[.,]0)?""")
ENTRY_MODES: tuple[EntryMode, ...] = get_args(EntryMode)


def get_column_for_heading(
    heading: str, column_overrides: Mapping[str, str] | None = None
) -> str | None:
    """Return the column that `heading` denotes, or None. `column_overrides` take precedence."""
    override = (column_overrides or {}).get(build_override_key(heading))
    return override or _COLUMN_BY_HEADING.get(_normalize_heading(heading))


def build_override_key(heading: str) -> str:
    """Return the key of `heading` in `ListFormat.columns`. It is stored, so it must not change."""
    return build_search_key(heading[:100]) or heading[:100].strip()


def find_columns(headings: list[str], column_overrides: Mapping[str, str]) -> dict[str, int]:
    """Return the index in `headings` by column; RosterError for a duplicate or unknown heading."""
    columns: dict[str, int] = {}
    unknown_headings = []
    for index, heading in enumerate(headings):
        column = get_column_for_heading(heading, column_overrides)
        if column is None:
            unknown_headings += [] if is_ignored_heading(heading) else [heading[:100]]
        elif column == "id" and build_override_key(heading) in column_overrides:
            columns[column] = index
        # Duplicate id columns are allowed, because the first identifies the person.
        elif columns.setdefault(column, index) != index and column not in ("id", IGNORED_COLUMN):
            raise RosterError(
                f"header: {headings[columns[column]]!r} and {heading!r} are both the column "
                f"{column!r}; skip one, as in {_format_column_option(heading, IGNORED_COLUMN)}",
                column=column,
            )
    if unknown_headings:
        raise _build_unknown_headings_error(unknown_headings[:20])
    columns.pop(IGNORED_COLUMN, None)
    return columns


def get_status_meaning(status: str, status_values: Mapping[str, bool]) -> bool | None:
    """Return whether `status` grants access (None: unknown). `status_values` takes precedence."""
    if (key := normalize_name(status)) in status_values:
        return status_values[key]
    return key in _ACTIVE_STATUSES if key in _ACTIVE_STATUSES | _INACTIVE_STATUSES else None


def is_active_status(status: str, status_values: Mapping[str, bool] | None = None) -> bool:
    """Return `get_status_meaning` of `status`. Raise ValueError if it is unknown."""
    if (is_active := get_status_meaning(status, status_values or {})) is None:
        raise ValueError(describe_unknown_status(status))
    return is_active


def describe_unknown_status(status: str) -> str:
    """Return the error message for the unknown `status`, with the option that maps it."""
    return (
        f"the status {quote_cell(status)} is neither 'active' nor 'inactive'; map it once with "
        "--status-value STATUS=active or --status-value STATUS=inactive"
    )


def remove_integer_notation(cell: str) -> str:
    """Return `cell` without a spreadsheet's notation for integers."""
    match = _INTEGER_PATTERN.fullmatch(cell)
    return match[1] or match[2] if match else cell


def is_unprefixed_hex(cell: str) -> bool:
    """Return whether `cell` is 8 hex digits that include a letter."""
    return bool(re.fullmatch("[0-9a-f]{8}", cell.lower())) and not cell.isdecimal()


def parse_card_number(
    cell: str, facility_code: str | None = None, *, has_hex_cards: bool = False
) -> str:
    """Return the card number in decimal, with the leading zeros of `cell`, or raise ValueError.

    `facility_code` is None if the list has no such column. `has_hex_cards` means that another card
    in the list satisfies `is_unprefixed_hex`.
    """
    text = remove_integer_notation(cell)
    if facility_code:
        text = f"{remove_integer_notation(facility_code)}:{text}"
    if re.fullmatch("[0-9]{1,20}", text):
        if facility_code == "" and int(text) <= 65535:
            raise ValueError("the card has no facility code; fill in that cell, with 0 for none")
        if has_hex_cards and len(text) == 8:
            raise ValueError(
                "the card's 8 digits may be hex, like other cards in the list; "
                "prefix it with 0x for hex, or with 0 for decimal"
            )
        return text
    if match := re.fullmatch("([0-9]{1,20}):([0-9]{1,20})", text):
        if int(match[1]) > 255 or int(match[2]) > 65535:
            raise ValueError(
                "a 26-bit card has a facility code of at most 255 and a number of at most 65535; "
                "for another format, write the number that the door logs"
            )
        return str(int(match[1]) << 16 | int(match[2]))
    # Without 0x, require a full 32-bit serial number, so that a word or typo is not read as hex.
    if re.fullmatch("0x[0-9a-f]{1,16}|[0-9a-f]{8}|([0-9a-f]{2}:){3}[0-9a-f]{2}", text.lower()):
        return str(int(text.replace(":", ""), 16))
    raise ValueError(
        "card must be 1 to 20 digits, FACILITY:NUMBER or 8 hex digits, "
        f"got {re.sub('[0-9]', '#', text[:40])!r}; "
        "if a spreadsheet changed it, format the column as text and type it again"
    )


def parse_card_numbers(cell: str, parse_card: Callable[[str], str]) -> tuple[str, ...]:
    """Return the distinct card numbers in `cell` by `parse_card`, split at semicolons or newlines.

    A comma is not a separator, because a spreadsheet may format one number as 1,234.
    """
    numbers = map(parse_card, filter(None, map(str.strip, re.split("[;\n]", cell))))
    return tuple({int(number): number for number in numbers}.values())


def parse_first_day(cell: str, date_order: DateOrder | None) -> date | None:
    """Parse `cell` as a start date. Return None for a null placeholder such as 0001-01-01."""
    if (day := parse_date(cell, date_order)).year >= 3000:
        raise ValueError(f"first day must be before the year 3000, got {day}")
    return day if day.year > 1970 else None


def parse_last_day(cell: str, date_order: DateOrder | None) -> date | None:
    """Parse `cell` as an expiry date. Return None for "never"."""
    if cell.casefold() == "never":
        return None
    return parse_date(remove_end_of_day_suffix(cell), date_order)


def parse_name_selection(text: str) -> NameSelection:
    """Parse `text`: "all", "none", or names separated by commas, semicolons or newlines."""
    if normalize_name(text) == "all":
        return "all"
    names = {normalize_name(name): " ".join(name.split()) for name in re.split("[,;\n]", text)}
    if any(len(name) > MAX_NAME_LENGTH for name in names.values()):
        raise ValueError(
            f"each name must have at most {MAX_NAME_LENGTH} characters, "
            f"got {max(map(len, names.values()))} characters in {text[:40]!r}..."
        )
    return tuple(name for key, name in names.items() if key not in ("", "none"))


def parse_entry_mode(cell: str) -> EntryMode:
    """Parse `cell` as an entry mode, ignoring letter case and punctuation."""
    for mode in ENTRY_MODES:
        if build_search_key(mode) == build_search_key(cell):
            return mode
    raise ValueError(f"mode must be one of {', '.join(ENTRY_MODES)}, got {quote_cell(cell)}")


def combine_schedule(days: str | None, hours: str | None) -> str | None:
    """Return the validated schedule that is the intersection of `days` and `hours`."""
    if days and normalize_name(days) not in ("always", "all", "any", "every day", "24/7"):
        days = re.sub(r"\s*(?:[/;&+]|\band\b)\s*", ", ", days)
        if re.search(r"\d", days):
            raise ValueError(
                f"days must be days of the week, such as Mon-Fri, got {quote_cell(days)}"
            )
        if hours is None or normalize_name(hours) == "always" or normalize_name(days) == "never":
            hours = days
        elif normalize_name(hours) != "never":
            # Concatenation would give the union of both cells' days, not the intersection.
            if re.search(r"[^\W\d_]", re.sub(r"(?i)[ap]m|to", "", hours)):
                raise ValueError(
                    f"with the days cell {days[:40]!r}, the hours cell {hours[:40]!r} "
                    "must be hours only, such as 08:00-18:00"
                )
            hours = f"{days} {hours.replace(';', ',')}"
    if hours is not None:
        parse_schedule(hours)
    return hours


def is_ignored_heading(heading: str) -> bool:
    """Return whether `heading` denotes contact details or notes, which restrict no access."""
    # Match a whole word in the raw heading: normalised, "Not eligible" starts with "note".
    if re.match(r"notes?(?![a-z])|#?$", heading.strip().lower()):
        return True
    normalized_heading = _normalize_heading(heading)
    return bool(
        _IGNORED_HEADING_PATTERN.fullmatch(normalized_heading)
        and not _RESTRICTION_WORD_PATTERN.search(normalized_heading)
    )


def _normalize_heading(heading: str) -> str:
    return build_search_key(re.sub(r"(?<=\w)\s*\([^()]*\)", "", heading[:100]))


def _build_unknown_headings_error(headings: list[str]) -> RosterError:
    options = []
    for heading in headings:
        close_matches = difflib.get_close_matches(
            _normalize_heading(heading), _COLUMN_BY_HEADING, n=1, cutoff=0.8
        )
        column = _COLUMN_BY_HEADING[close_matches[0]] if close_matches else "FIELD"
        options.append(_format_column_option(heading, column))
    return RosterError(
        f"header: unknown columns may restrict access: {', '.join(map(repr, headings))}. Rename "
        f"them, or map them once with {' '.join(options)}. FIELD is one of "
        f"{', '.join(_HEADINGS_BY_COLUMN)}, or {IGNORED_COLUMN} to skip the column",
        headings=headings,
    )


def _format_column_option(heading: str, column: str) -> str:
    return f"--column {shlex.quote(f'{heading}={column}')}"
