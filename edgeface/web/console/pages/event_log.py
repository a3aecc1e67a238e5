"""Views to search, export and inspect the events of all doors."""

import re
import time
from datetime import datetime
from typing import Any

from flask import Blueprint, Response, abort, g, render_template, request
from flask.typing import ResponseReturnValue

from edgeface.access.timestamps import parse_timestamp
from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.storage.console import events
from edgeface.storage.console.events import ConsoleEvent
from edgeface.web.common import forms
from edgeface.web.common.event_text import EVENT_KIND_LABELS
from edgeface.web.common.message_formatting import format_error
from edgeface.web.common.pagination import PAGE_SIZE, paginate_items
from edgeface.web.common.request_security import mark_polled_view
from edgeface.web.console import card_privacy, event_export
from edgeface.web.console.pages import context
from edgeface.web.console.pages.context import allow_viewer_role, get_site_snapshot

_FILTER_NAMES = ("person", "door", "kind", "day", "since", "until")
_PEOPLE_PER_PAGE = 10

pages = Blueprint("log", __name__)


@pages.get("/recent")
@allow_viewer_role
@mark_polled_view
def show_recent_events() -> str:
    """Render the recent events fragment, filtered by the optional query parameter `door`."""
    recent_events = events.list_recent_activity(g.db, request.args.get("door"))
    return render_template("_events.html", events=recent_events)


@pages.get("/events")
@allow_viewer_role
def search_events() -> ResponseReturnValue:
    """Render one page of filtered events. A query `q` with one match redirects to that person."""
    filters, query = _get_filters(), request.args.get("q", "").strip()
    matching_people = (
        card_privacy.search_visible_people(get_site_snapshot(), query) if query else []
    )
    if len(matching_people) == 1:
        return forms.redirect_to_endpoint(
            ".search_events", **filters | {"person": matching_people[0].id}
        )
    cursor_match = re.fullmatch(r"(\d{1,18})-(\d{1,18})", request.args.get("before", ""))
    try:
        matches, error_message = (
            events.search_events(
                g.db,
                **_parse_filters(filters),
                before=(int(cursor_match[1]), int(cursor_match[2])) if cursor_match else None,
                limit=PAGE_SIZE + 1,
            ),
            None,
        )
    except UsageError as error:
        matches, error_message = [], format_error(error)
    page = render_template(
        "events.html",
        events=matches[:PAGE_SIZE],
        next_cursor="{}-{}".format(*matches[-2].pagination_cursor)
        if len(matches) > PAGE_SIZE
        else None,
        filters=filters,
        list_arguments=_get_list_arguments(),
        kind_labels={"": "All"} | EVENT_KIND_LABELS,
        query=query,
        people_page=paginate_items(matching_people, _PEOPLE_PER_PAGE),
        error_message=error_message,
    )
    return page, 400 if error_message else 200


@pages.get("/events/export.csv")
@allow_viewer_role
def export_events() -> Response:
    """Stream all events that match the filters as CSV, and log the export."""
    try:
        filters = _parse_filters(_get_filters())
    except UsageError as error:
        abort(400, format_error(error))
    names_by_id = {
        events.CONSOLE_SOURCE_ID: "Console",
        **{person.id: person.name for person in get_site_snapshot().people.values()},
        **{key: context.get_door_name(door) for key, door in context.get_doors_by_id().items()},
    }
    events.record_console_event(g.db, "export", "events were exported", g.actor)
    zone = context.get_time_zone()
    chunks = event_export.iter_csv_chunks(
        g.console.open_database,
        filters,
        names_by_id,
        zone,
        include_cards=card_privacy.can_see_card_numbers(),
    )
    disposition = f'attachment; filename="events-{datetime.now(zone):%Y-%m-%d}.csv"'
    return Response(chunks, mimetype="text/csv", headers={"Content-Disposition": disposition})


@pages.get("/events/<int:event_id>")
@allow_viewer_role
def show_event(event_id: int) -> str:
    """Render `event_id`, with the people to whom its card or snapshot can be assigned."""
    event, query = get_event_or_404(event_id), request.args.get("q", "").strip()
    candidates = card_privacy.search_visible_people(get_site_snapshot(), query)
    candidates.sort(key=lambda person: person.id != event.person)  # sort `event.person` first
    return render_template(
        "event.html",
        event=event,
        detail=card_privacy.get_visible_detail(event),
        query=query,
        list_arguments=_get_list_arguments(),
        candidates_page=paginate_items(candidates, _PEOPLE_PER_PAGE),
    )


@pages.get("/events/<int:event_id>.jpg")
@allow_viewer_role
def get_snapshot(event_id: int) -> Response:
    """Return the snapshot of `event_id` as a JPEG, or 404 if it is unavailable."""
    try:
        return Response(
            g.console.fetch_snapshot(get_event_or_404(event_id), g.actor), mimetype="image/jpeg"
        )
    except EdgefaceError as error:
        abort(404, format_error(error))


@pages.app_template_filter()
def format_day_heading(event: ConsoleEvent) -> str:
    """Format the local date of `event` as "Today", "Yesterday" or the full date."""
    day = datetime.fromtimestamp(event.time_ms / 1000, context.get_time_zone()).date()
    days_ago = (datetime.now(context.get_time_zone()).date() - day).days
    return {0: "Today", 1: "Yesterday"}.get(days_ago) or f"{day:%A} {day.day} {day:%B %Y}"


def get_event_or_404(event_id: int) -> ConsoleEvent:
    """Return the event with `event_id`, or abort with 404."""
    return events.find_event(g.db, event_id) or abort(
        404, "That event does not exist, or is past its retention period."
    )


def _get_filters() -> dict[str, str]:
    filters = {name: value for name in _FILTER_NAMES if (value := request.args.get(name))}
    if filters.keys() & {"since", "until"}:
        filters.pop("day", None)
    return filters


def _get_list_arguments() -> dict[str, str]:
    """Return the query parameters (filters and cursor) of the current event list page."""
    cursor = request.args.get("before")
    return _get_filters() | ({"before": cursor} if cursor else {})


def _parse_filters(filters: dict[str, str]) -> dict[str, Any]:
    """Convert `filters` to arguments of `events.search_events`. Raise UsageError if invalid."""
    since, until = (
        parse_timestamp(
            text, time.time(), context.get_time_zone(), is_end=bound == "until", is_past=True
        )
        if (text := filters.get(bound) or filters.get("day"))
        else None
        for bound in ("since", "until")
    )
    if until is not None and re.search(r"T\d\d:\d\d$", filters.get("until", "")):
        until += 60  # event times are displayed in minutes, so `until` includes its whole minute
    if since is not None and until is not None and since >= until:
        raise UsageError(
            "the time range ends before it starts "
            f"(`since` is {filters.get('since')!r}, `until` is {filters.get('until')!r})"
        )
    identifiers = {name: filters.get(name) for name in ("person", "door", "kind")}
    return identifiers | {"since": since, "until": until}
