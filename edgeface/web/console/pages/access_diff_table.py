"""Arranges an access list diff as the rows of the before-and-after table in access_diff.html."""

from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlencode

from flask import request

from edgeface.access.access_diff import AccessChange, AccessListDiff, ChangeKind, PersonChange
from edgeface.access.field_changes import FieldChange
from edgeface.access.timestamps import format_period_end, format_timestamp
from edgeface.common.names import normalize_name
from edgeface.web.common.pagination import ListPage, paginate_items
from edgeface.web.console.pages.context import get_time_zone

PAGE_SIZE = 25
_LABEL_BY_KIND: dict[ChangeKind, str] = {
    "lost": "Lose access",
    "gained": "Gain access",
    "modified": "Access changes",
    "denied": "Still no access",
}
_FIELD_LABELS = {
    "mode": "Entry mode",
    "starts": "First day",
    "expires": "Last day",
    "since": "From",
    "once": "One-time",
    "PIN": "PIN",
}
_VALUE_LABELS = {
    "status": {"none": "not a member", "unlisted": "inactive"},
    "groups": {"all": "unrestricted"},
    "doors": {"all": "every door"},
}


class AccessDiffRow(NamedTuple):
    """One person's `change`, identical at each of `door_names`, with display text in its fields."""

    change: AccessChange
    door_names: list[str]


class AccessDiffTable(NamedTuple):
    """The diff rows of up to `PAGE_SIZE` people, filtered by `selected_kind` unless it is None."""

    page: ListPage[PersonChange]
    rows_by_person: list[list[AccessDiffRow]]
    counts_by_kind: dict[ChangeKind, tuple[str, int]]  # (label, person count) by kind
    selected_kind: str | None

    def build_filter_url(self, kind: str) -> str:
        """Return the relative URL that filters by `kind`, or clears an active filter on `kind`."""
        parameters = {key: value for key, value in request.args.items() if key != "page"}
        return "?" + urlencode(parameters | {"kind": "" if kind == self.selected_kind else kind})


def build_access_diff_table(diff: AccessListDiff) -> AccessDiffTable:
    """Return the rows of `diff` that the query parameters `kind` and `page` select.

    People are sorted by change kind, in the order of `_LABEL_BY_KIND`, and then by name.
    """
    selected_kind = request.args.get("kind")
    selected_kind = selected_kind if selected_kind in _LABEL_BY_KIND else None
    people_by_kind: dict[ChangeKind, list[PersonChange]] = {kind: [] for kind in _LABEL_BY_KIND}
    for person in sorted(diff.people, key=lambda person: normalize_name(person.name)):
        for kind in person.kinds or {change.kind for change in person.iter_changes()}:
            people_by_kind[kind].append(person)
    selected_people = dict.fromkeys(
        person
        for kind, people in people_by_kind.items()
        if selected_kind in (None, kind)
        for person in people
    )
    page = paginate_items(list(selected_people), PAGE_SIZE)
    counts_by_kind = {
        kind: (_LABEL_BY_KIND[kind], len(people))
        for kind, people in people_by_kind.items()
        if people
    }
    rows_by_person = [_build_person_rows(list(person.iter_changes())) for person in page.items]
    return AccessDiffTable(page, rows_by_person, counts_by_kind, selected_kind)


def _build_person_rows(changes: list[AccessChange]) -> list[AccessDiffRow]:
    unnamed_label = "Other doors" if any(any(change.doors) for change in changes) else "Any door"
    return [
        AccessDiffRow(
            change._replace(fields=tuple(map(_format_field_change, change.fields))),
            sorted((door or unnamed_label for door in change.doors), key=str.casefold),
        )
        # Changes of kind "denied" are listed only if `changes` has no other kind.
        for change in [change for change in changes if change.kind != "denied"] or changes
    ]


def _format_field_change(change: FieldChange) -> FieldChange:
    return FieldChange(
        _FIELD_LABELS.get(change.field, change.field[:1].upper() + change.field[1:]),
        _format_field_value(change.field, change.before),
        _format_field_value(change.field, change.after),
    )


def _format_field_value(field_name: str, text: str) -> str:
    if field_name in ("since", "until") and text[:1].isdigit():
        timestamp = datetime.fromisoformat(text).timestamp()  # `text` is in this host's time zone
        format_time = format_period_end if field_name == "until" else format_timestamp
        return format_time(timestamp, get_time_zone())
    return _VALUE_LABELS.get(field_name, {}).get(text, text)
