"""Views of the door's status, controls, audit log and camera, using the same API as the CLI."""

import time
from typing import Any

from flask import Blueprint, Response, abort, g, render_template, request
from flask.typing import ResponseReturnValue

from edgeface.access.audit_entry import AuditEntry
from edgeface.common.event_kinds import ACTIONS_BY_EVENT_KIND, STATE_CHANGE_ACTIONS
from edgeface.storage.door import access_lists, audit
from edgeface.web.common.controls import (
    CONTROL_PATH,
    SUCCESS_MESSAGES,
    DoorControlName,
    parse_door_command,
)
from edgeface.web.common.event_text import EVENT_KIND_LABELS
from edgeface.web.common.forms import flash_result, redirect_to_endpoint
from edgeface.web.common.pagination import PAGE_SIZE
from edgeface.web.common.request_security import mark_polled_view

RECENT_ENTRY_COUNT = 8
# A frame request after this many idle seconds is logged as a new live view.
_LIVE_VIEW_IDLE_SECONDS = 60.0
_RECENT_ENTRY_ACTIONS = ("unlock", "deny", "alarm", "lockdown", *STATE_CHANGE_ACTIONS)

pages = Blueprint("pages", __name__)


def get_request_actor() -> str:
    """Return the audit log actor of this request: `web:CLIENT_ADDRESS`."""
    return f"web:{request.remote_addr}"


def list_newest_entries(count: int, **filters: Any) -> list[AuditEntry]:
    """Return up to `count` audit entries that match `filters`, newest first."""
    return list(audit.query_entries(g.db, newest_count=count, **filters))[::-1]


@pages.get("/")
def show_door() -> str:
    """Render the home page: status, controls and recent events."""
    entries = list_newest_entries(RECENT_ENTRY_COUNT, actions=_RECENT_ENTRY_ACTIONS)
    return render_template("door.html", status=g.dispatcher.get_status(), entries=entries)


@pages.get("/health")
@mark_polled_view
def show_health() -> str:
    """Render the door's health status fragment, which page.js polls."""
    return render_template("_health.html", status=g.dispatcher.get_status())


@pages.get("/recent")
@mark_polled_view
def show_recent_entries() -> str:
    """Render the fragment with the last `RECENT_ENTRY_COUNT` audit entries."""
    return render_template(
        "_entries.html",
        entries=list_newest_entries(RECENT_ENTRY_COUNT, actions=_RECENT_ENTRY_ACTIONS),
    )


@pages.post(f"/{CONTROL_PATH}")
def send_door_command(control: DoorControlName) -> ResponseReturnValue:
    """Send the command for `control` to the door service."""
    with flash_result(f"{SUCCESS_MESSAGES[control]}."):
        command, duration_seconds = parse_door_command(control)
        g.dispatcher.send_command(command, get_request_actor(), duration_seconds)
    return redirect_to_endpoint(".show_door")


@pages.get("/events")
def list_events() -> str:
    """Render one page of the audit log, filtered by `kind` and `person`."""
    kind, person_id = request.args.get("kind", ""), request.args.get("person") or None
    before_number = request.args.get("before", type=int)
    if (kind and kind not in ACTIONS_BY_EVENT_KIND) or (
        before_number is not None and not 0 < before_number < 2**63
    ):
        abort(404)
    entries = list_newest_entries(
        PAGE_SIZE + 1,
        actions=ACTIONS_BY_EVENT_KIND.get(kind, ()),
        person=person_id,
        before=before_number,
    )
    return render_template(
        "events.html",
        entries=entries[:PAGE_SIZE],
        kind_labels={"": "All"} | {name: EVENT_KIND_LABELS[name] for name in ACTIONS_BY_EVENT_KIND},
        kind=kind,
        person_id=person_id,
        effective_access=person_id and access_lists.find_effective_access_by_id(g.db, person_id),
        next_cursor=entries[PAGE_SIZE - 1].number if len(entries) > PAGE_SIZE else None,
    )


@pages.get("/camera")
def show_camera() -> str:
    """Render the page with the live camera view."""
    return render_template("camera.html")


@pages.get("/camera.jpg")
@mark_polled_view
def get_live_frame() -> Response:
    """Return the current camera frame as a JPEG, and log the start of a live view."""
    if (now := time.monotonic()) > g.login.last_live_view_time + _LIVE_VIEW_IDLE_SECONDS:
        audit.record_entry(
            g.db, "view", "the live view was opened", get_request_actor(), durable=False
        )
    g.login.last_live_view_time = now
    return Response(g.dispatcher.get_snapshot(draw_boxes=True), mimetype="image/jpeg")
