"""Views for delivery PINs: temporary credentials for couriers and other non-members."""

import time

from flask import Blueprint, g, render_template, request
from flask.typing import ResponseReturnValue

from edgeface.common.errors import UsageError
from edgeface.site import deliveries
from edgeface.storage.site.records import NameSelection
from edgeface.web.common import forms
from edgeface.web.common.pagination import paginate_items
from edgeface.web.common.request_security import mark_polled_view
from edgeface.web.console.pages import context, sync_notices
from edgeface.web.console.pages.delivery_status import get_delivery_status, is_delivery_door

_DELIVERIES_PER_PAGE = 20

pages = Blueprint("deliveries", __name__, url_prefix="/deliveries")
pages.add_app_template_global(get_delivery_status)


@pages.get("")
@context.allow_viewer_role
def list_deliveries() -> str:
    """Render the deliveries, and a newly issued PIN."""
    return render_template(
        "deliveries.html", **_get_list_template_values(), **forms.get_redirect_result()
    )


@pages.get("/list")
@context.allow_viewer_role
@mark_polled_view
def show_delivery_list() -> str:
    """Render the HTML fragment for one page of the delivery list."""
    return render_template("_deliveries.html", **_get_list_template_values())


@pages.post("")
def issue_delivery() -> ResponseReturnValue:
    """Issue a delivery PIN, and show it until it is used, cancelled or expired."""
    with forms.flash_result():
        since, until = (
            forms.parse_period_bound(bound, context.get_time_zone()) for bound in ("since", "until")
        )
        if until is None or until <= time.time():
            raise UsageError(
                "enter a last day and time that are in the future "
                f"(field `until` is {forms.get_text_field('until')[:40]!r})"
            )
        name, is_one_time = forms.get_text_field("name"), "once" in request.form
        doors = _parse_door_selection(is_one_time)
        replaced_delivery = context.get_site_snapshot().find_person_by_name(name)
        was_usable = replaced_delivery and _is_delivery_usable(replaced_delivery.id)
        delivery, pin = deliveries.issue_delivery(
            g.site, name, since=since, until=until, once=is_one_time, doors=doors
        )
        sync_notices.wait_for_doors(lambda door: is_delivery_door(delivery, door))
        if replaced_delivery and was_usable:
            sync_notices.flash_sync_result(
                "The earlier PIN of this name is cancelled.",
                "The earlier PIN of this name still works at {doors}, until it has this change.",
                lambda door: is_delivery_door(replaced_delivery, door),
            )
        return forms.redirect_with_result(
            ".list_deliveries",
            is_current=lambda: _is_delivery_usable(delivery.id),
            new_delivery=delivery,
            pin=pin,
        )
    return forms.redirect_to_endpoint(".list_deliveries")


@pages.post("/<delivery_id>/cancel")
def cancel_delivery(delivery_id: str) -> ResponseReturnValue:
    """Cancel the PIN of `delivery_id`, and warn about each door that still accepts it."""
    with forms.flash_result():
        was_usable = _is_delivery_usable(delivery_id)
        if delivery_id not in context.get_site_snapshot().people:
            raise UsageError(f"that PIN has already been cancelled (id {delivery_id[:40]})")
        delivery = deliveries.cancel_delivery(g.site, delivery_id)
        sync_notices.flash_sync_result(
            "The PIN is cancelled." if was_usable else "The PIN is removed.",
            "The cancellation has not reached {doors}. The PIN still works there until it does.",
            lambda door: was_usable and is_delivery_door(delivery, door),
        )
    return forms.redirect_to_endpoint(".list_deliveries")


def _get_list_template_values() -> dict[str, object]:
    snapshot = context.get_site_snapshot()
    last_cancellation_time = max(
        (entry.time for entry in g.site.read_journal_by_action("delivery cancelled")), default=0
    )
    return {
        "page": paginate_items(deliveries.list_deliveries(snapshot), _DELIVERIES_PER_PAGE),
        # Each synchronisation updates `last_seen_time`, so a door with an earlier value has not
        # received the last cancellation.
        "doors_with_cancelled_pins": [
            door
            for door in context.get_doors_by_id().values()
            if door.is_offline
            and 0 < door.revision_number < snapshot.revision_number
            and (door.last_seen_time or 0) < last_cancellation_time
        ],
    }


def _parse_door_selection(is_one_time: bool) -> NameSelection:
    doors = context.parse_checked_names("doors")
    if not doors:
        raise UsageError("select a door (field `doors` is empty)")
    door_names = (
        deliveries.list_door_names(context.get_site_snapshot()) if doors == "all" else doors
    )
    if is_one_time and len(door_names) > 1:
        raise UsageError(
            f"a one-time PIN opens exactly one door, but {len(door_names)} are selected; select "
            "one, or clear “One-time PIN”"
        )
    return doors


def _is_delivery_usable(delivery_id: str) -> bool:
    delivery = context.get_site_snapshot().people.get(delivery_id)
    return delivery is not None and not get_delivery_status(delivery).has_ended
