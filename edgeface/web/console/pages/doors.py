"""Views for the home page, and for each door's status and controls."""

from collections.abc import Container

from flask import Blueprint, Response, abort, g, render_template
from flask.typing import ResponseReturnValue

from edgeface.common.errors import EdgefaceError
from edgeface.storage.console import events
from edgeface.web.common import forms
from edgeface.web.common.base_app import format_conjunction_list
from edgeface.web.common.controls import (
    CONTROL_PATH,
    SUCCESS_MESSAGES,
    DoorControlName,
    parse_door_command,
)
from edgeface.web.common.message_formatting import format_error
from edgeface.web.common.request_security import mark_polled_view
from edgeface.web.console.pages import context
from edgeface.web.console.pages.context import allow_viewer_role, get_door_or_404

_SUMMARY_BY_WORKER_COMPONENT = {
    "site_database": "The site's database cannot be read.",
    "photo_directory": "The photos or the roster have a problem.",
    "training": "New faces cannot be prepared for the doors.",
}

pages = Blueprint("doors", __name__)


@pages.get("/")
@allow_viewer_role
def show_home() -> str:
    """Render every door's state and controls, and the recent events."""
    return render_template("home.html", events=events.list_recent_activity(g.db))


@pages.get("/progress")
@allow_viewer_role
@mark_polled_view
def show_sync_status() -> str:
    """Render the fragment of each door's sync status for the site's latest revision."""
    return render_template("_sync_status.html", person=None)


@pages.get("/troubles")
@allow_viewer_role
@mark_polled_view
def show_warnings() -> str:
    """Render the fragment of worker errors, training state and pending approvals."""
    return render_template("_warnings.html")


@pages.get("/lockdown")
def show_lockdown() -> str:
    """Render the page that starts and ends a lockdown of every door."""
    return render_template("lockdown.html")


@pages.get("/lockdown/bar")
@allow_viewer_role
@mark_polled_view
def show_lockdown_bar() -> str:
    """Render the lockdown banner fragment, which every page includes."""
    return render_template("_lockdown_bar.html")


@pages.get("/lockdown/doors")
@mark_polled_view
def show_door_states() -> str:
    """Render the fragment that lists each door with its last reported state."""
    return render_template("_door_states.html")


@pages.get("/doors/<door_id>")
@allow_viewer_role
def show_door(door_id: str) -> str:
    """Render the status, controls and recent events of `door_id`."""
    recent_events = events.list_recent_activity(g.db, door_id)
    return render_template(
        "door.html",
        door_id=door_id,
        door=get_door_or_404(door_id),
        events=recent_events,
        is_detailed=True,
    )


@pages.get("/doors/<door_id>/<any(state, health):fragment>")
@allow_viewer_role
@mark_polled_view
def show_door_state(door_id: str, fragment: str) -> str:
    """Render the status `fragment` of `door_id`: "state" (summary) or "health" (details)."""
    return render_template(
        "_door.html",
        door_id=door_id,
        door=get_door_or_404(door_id),
        is_detailed=fragment == "health",
    )


@pages.get("/doors/<door_id>/camera")
def show_camera(door_id: str) -> str:
    """Render the live view page of `door_id`."""
    return render_template("camera.html", door_id=door_id, door=get_door_or_404(door_id))


@pages.get("/doors/<door_id>/camera.jpg")
@mark_polled_view
def get_live_frame(door_id: str) -> Response:
    """Return the current camera frame of `door_id` as a JPEG, or 503 if it is unavailable."""
    try:
        return Response(
            context.get_door_supervisor(get_door_or_404(door_id)).fetch_live_frame(g.actor),
            mimetype="image/jpeg",
        )
    except EdgefaceError as error:
        abort(503, format_error(error))


@pages.post(f"/doors/<door_id>/{CONTROL_PATH}")
def send_door_command(door_id: str, control: DoorControlName) -> ResponseReturnValue:
    """Send the command for `control` to one door, or to every door if `door_id` is "all"."""
    target_doors = (
        list(context.get_doors_by_id().values()) if door_id == "all" else [get_door_or_404(door_id)]
    )
    with forms.flash_result():
        command, duration_seconds = parse_door_command(control)
        failures = g.console.send_door_command(
            [door.address for door in target_doors], command, g.actor, duration_seconds
        )
        names = {door.address: context.get_door_name(door) for door in target_doors}
        succeeded_names = [name for address, name in names.items() if address not in failures]
        sentences = (
            [f"{SUCCESS_MESSAGES[control]}: {format_conjunction_list(succeeded_names)}."]
            if succeeded_names
            else []
        )
        sentences += [
            f"{names[address]}: {format_error(error_message)}"
            for address, error_message in failures.items()
        ]
        states = _list_door_states(failures)
        forms.flash_notice(
            " ".join(sentences) or "This site has no doors.",
            "success" if succeeded_names and not failures else "error",
            # The "unlock" notice has no expiry check: the door may relock before the next page
            # loads.
            is_current=None
            if control == "unlock" and not failures
            else lambda: _list_door_states(failures) == states,
        )
    return forms.redirect_to_referrer()


@pages.app_template_global()
def format_worker_error(component: str, message: str) -> str:
    """Return the page text for the error `message` of the background `component`."""
    summary = _SUMMARY_BY_WORKER_COMPONENT[component]
    # Omit `message` for viewers: it can quote a roster cell, such as a mistyped card number.
    if component == "site_database" or g.is_read_only:
        return summary
    if ".onnx" in message:
        return f"{summary} The face recognition networks could not be downloaded or loaded."
    return f"{summary} {format_error(message.removeprefix('training failed: '))}"


def _list_door_states(failed_addresses: Container[str]) -> list[object]:
    """Return each door's state, pending lockdown flag, and reconnection flag after a failure."""
    return [
        (
            summary.state,
            summary.is_lockdown_pending,
            door.address in failed_addresses and summary.is_online,
        )
        for door in context.get_doors_by_id().values()
        for summary in [context.get_door_summary(door)]
    ]
