"""The filters of the People page: the query `q`, the `group` and the `status`."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from edgeface.storage.site.records import PersonRecord
from edgeface.web.console.card_privacy import search_visible_people
from edgeface.web.console.pages import context
from edgeface.web.console.person_status import STATUS_LABELS, get_membership_status

_FILTER_NAMES = ("q", "group", "status")


class FilteredPeople(NamedTuple):
    """The result of `filter_people`."""

    matches: list[PersonRecord]
    status_labels: dict[str, str]  # the label and match count of each `status` filter value


def get_filters(parameters: Mapping[str, str]) -> dict[str, Any]:
    """Return the non-empty filters in `parameters`, a query string or a form."""
    return {name: value for name in _FILTER_NAMES if (value := parameters.get(name))}


def filter_people(filters: Mapping[str, str]) -> FilteredPeople:
    """Return the people who match `filters`, sorted by name."""
    snapshot, now = context.get_site_snapshot(), datetime.now().astimezone(context.get_time_zone())
    people = search_visible_people(snapshot, filters.get("q", ""))
    if group := filters.get("group"):
        people = [person for person in people if context.is_group_member(person, group)]
    statuses = [get_membership_status(snapshot, person, now) for person in people]
    counts = Counter(statuses)
    return FilteredPeople(
        [
            person
            for person, status in zip(people, statuses, strict=True)
            if filters.get("status", status) == status
        ],
        {"": f"All {len(people):,}"}
        | {
            str(status): f"{label} {counts[status]:,}"
            for status, label in STATUS_LABELS.items()
            if counts[status] or filters.get("status") == status
        },
    )
