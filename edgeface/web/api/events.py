"""Operations on the events of all doors."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from flask import g
from msgspec import UNSET, Meta, UnsetType

from edgeface.site.people import NotFoundError
from edgeface.storage.console import events
from edgeface.web.api.routing import (
    AwareDatetime,
    BinaryBody,
    RequestSchema,
    register_operation,
    to_utc_datetime,
)
from edgeface.web.console.card_privacy import get_visible_detail


class Filter(RequestSchema, frozen=True):
    """Event filters. `person` and `door` are ids; `before` is `next` from the previous page."""

    person: str | UnsetType = UNSET
    door: str | UnsetType = UNSET
    kind: Literal["unlocks", "refusals", "alarms", "changes"] | UnsetType = UNSET
    since: AwareDatetime | UnsetType = UNSET
    until: AwareDatetime | UnsetType = UNSET
    before: Annotated[str, Meta(pattern="^[0-9]{1,15}-[0-9]{1,15}$")] | UnsetType = UNSET
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class EventView(msgspec.Struct):
    """An event. If `guess` is true, `person` is only the closest candidate for a denied face."""

    id: int
    time: datetime
    door: str
    number: int | None
    kind: str
    action: str
    code: str | None
    reason: str
    actor: str
    person: str | None
    name: str | None
    detail: Annotated[str | None, Meta(description="Has card numbers only with `people:write`")]
    guess: bool
    has_picture: bool
    schedule: Annotated[str | None, Meta(description="The schedule or holiday that applied")]


class EventPage(msgspec.Struct):
    """One page of events. `next` is the cursor of the next page, or null on the last page."""

    events: list[EventView]
    next: str | None


@register_operation("GET", "/events", "events:read")
def list_events(query: Filter) -> EventPage:
    """List up to `limit` events that match the query filters, newest first"""
    time_ms, _, event_id = (query.before or "").partition("-")
    matches = events.search_events(
        g.db,
        person=None if query.person is UNSET else query.person,
        door=None if query.door is UNSET else query.door,
        kind=query.kind or None,
        since=query.since.timestamp() if query.since else None,
        until=query.until.timestamp() if query.until else None,
        before=(int(time_ms), int(event_id)) if event_id else None,
        limit=query.limit + 1,
    )
    page = matches[: query.limit]
    next_cursor = "{}-{}".format(*page[-1].pagination_cursor) if len(matches) > len(page) else None
    return EventPage(list(map(_to_event_view, page)), next_cursor)


@register_operation("GET", "/events/<int:event>/picture", "events:read")
def get_picture(event: int) -> Annotated[bytes, BinaryBody("image/jpeg")]:
    """Fetch the JPEG snapshot of `event` from its door"""
    if (console_event := events.find_event(g.db, event)) is None:
        raise NotFoundError(f"no event has id {event}")
    jpeg: bytes = g.console.fetch_snapshot(console_event, g.actor)
    return jpeg


def _to_event_view(event: events.ConsoleEvent) -> EventView:
    fields = msgspec.structs.asdict(event) | {
        "time": to_utc_datetime(event.time_ms / 1000),
        "number": event.number or None,
        "detail": get_visible_detail(event),
        "schedule": event.schedule,
        "has_picture": event.has_snapshot,
    }
    return msgspec.convert(fields, EventView)
