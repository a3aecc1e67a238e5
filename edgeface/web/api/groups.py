"""Operations on groups, holidays and delivery PINs."""

from datetime import date, datetime

import msgspec
from flask import g

from edgeface.access.access_list import Group, Holiday, Name
from edgeface.site import deliveries, groups
from edgeface.storage.console import owners
from edgeface.storage.site.records import NameSelection, PersonRecord
from edgeface.web.api.membership import AccessChanges, ChangeOptions, NewName, apply_or_preview
from edgeface.web.api.routing import (
    AwareDatetime,
    RequestSchema,
    register_operation,
    to_utc_datetime,
)


class GroupRules(RequestSchema, frozen=True):
    """A group's doors and schedule. `joining` lists the ids of people to add to it."""

    doors: NameSelection
    hours: str
    ignores_holidays: bool = False
    joining: tuple[str, ...] = ()


class HolidayRules(RequestSchema, frozen=True):
    """A holiday. `hours` replaces the schedule of `groups`; if `groups` is "all", the intersection
    of `hours` and each schedule applies.
    """

    first_day: date
    last_day: date
    hours: str = "never"
    groups: NameSelection = "all"
    doors: NameSelection = "all"


class NewDelivery(RequestSchema, frozen=True):
    """A request for a delivery PIN. It replaces a delivery of the same name."""

    name: Name
    until: AwareDatetime
    doors: NameSelection
    since: AwareDatetime | None = None
    once: bool = True
    schedule: str | None = None


class Delivery(msgspec.Struct):
    """A delivery. `pin` is returned only on creation."""

    id: str
    name: str
    until: datetime
    once: bool
    pin: str | None


@register_operation("GET", "/groups", "people:read")
def list_groups() -> list[Group]:
    """List the groups"""
    return list(g.site.read_snapshot().groups.values())


@register_operation("PUT", "/groups/<path:name>", "people:write", max_bytes=2**20)
def set_group(name: str, body: GroupRules, query: ChangeOptions) -> AccessChanges:
    """Create or replace the group `name`

    Once a site has had a group, a person who is in no group has no access.
    """
    group = Group(name, body.doors, body.hours, body.ignores_holidays)
    return apply_or_preview(query, lambda site: groups.set_group(site, group, body.joining))


@register_operation("PATCH", "/groups/<path:name>", "people:write")
def rename_group(name: str, body: NewName, query: ChangeOptions) -> AccessChanges:
    """Rename the group `name`, keeping its members and holidays"""
    return apply_or_preview(query, lambda site: groups.rename_group(site, name, body.name))


@register_operation("DELETE", "/groups/<path:name>", "people:write")
def delete_group(name: str, query: ChangeOptions) -> AccessChanges:
    """Delete the group `name`, unless a holiday or the roster refers to it"""
    return apply_or_preview(query, lambda site: groups.delete_group(site, name))


@register_operation("GET", "/holidays", "people:read")
def list_holidays() -> list[Holiday]:
    """List the holidays"""
    return list(g.site.read_snapshot().holidays.values())


@register_operation("PUT", "/holidays/<path:name>", "people:write")
def set_holiday(name: str, body: HolidayRules, query: ChangeOptions) -> AccessChanges:
    """Create or replace the holiday `name`"""
    holiday = Holiday(name, **msgspec.structs.asdict(body))
    return apply_or_preview(query, lambda site: groups.set_holiday(site, holiday))


@register_operation("DELETE", "/holidays/<path:name>", "people:write")
def delete_holiday(name: str, query: ChangeOptions) -> AccessChanges:
    """Delete the holiday `name`"""
    return apply_or_preview(query, lambda site: groups.delete_holiday(site, name))


@register_operation("GET", "/deliveries", "people:read")
def list_deliveries() -> list[Delivery]:
    """List the deliveries, without their PINs"""
    return [
        _to_delivery_schema(delivery)
        for delivery in deliveries.list_deliveries(g.site.read_snapshot())
    ]


@register_operation("POST", "/deliveries", "people:write", status=201)
def add_delivery(body: NewDelivery) -> Delivery:
    """Create a one-time or time-limited PIN for `doors` that expires at `until`"""
    delivery_and_pin = deliveries.issue_delivery(
        g.site,
        body.name,
        until=body.until.timestamp(),
        since=body.since.timestamp() if body.since else None,
        once=body.once,
        doors=body.doors,
        schedule=body.schedule,
    )
    owners.set_delivery_owner(g.db, delivery_and_pin[0].id, g.token_owner)
    return _to_delivery_schema(*delivery_and_pin)


@register_operation("DELETE", "/deliveries/<delivery>", "people:write", status=204)
def cancel_delivery(delivery: str) -> None:
    """Cancel the PIN of `delivery`"""
    deliveries.cancel_delivery(g.site, delivery)


def _to_delivery_schema(person: PersonRecord, pin: str | None = None) -> Delivery:
    return Delivery(person.id, person.name, to_utc_datetime(person.until or 0), person.once, pin)
