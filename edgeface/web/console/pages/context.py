"""Request-scoped helper functions for the console's views and templates."""

import io
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

import segno
from flask import abort, current_app, g, request, url_for
from markupsafe import Markup
from msgspec import structs

from edgeface.access.door_state import ReportedDoor
from edgeface.access.effective_access import EffectiveAccess, is_name_included
from edgeface.access.timestamps import format_period_end, format_timestamp
from edgeface.common.errors import UsageError
from edgeface.site.access_evaluation import SiteAccess, SiteAccessEvaluator, build_effective_access
from edgeface.site.door_status import was_rolled_back
from edgeface.site.groups import format_name_selection
from edgeface.storage.console import invitations
from edgeface.storage.site.records import DoorRecord, NameSelection, PersonRecord, SiteSnapshot
from edgeface.web.console.door_summary import DoorSummary, summarize_door
from edgeface.web.console.door_supervisor import DoorSupervisor, compute_door_id

_DAY_NAME_BY_OFFSET = {-1: "yesterday", 0: "today", 1: "tomorrow"}


class DoorSyncStatus(NamedTuple):
    """The synchronisation state of one door. `severity` is a CSS class."""

    door_name: str
    severity: str
    message: str


class LockdownSummary(NamedTuple):
    """The names of the doors in lockdown, and of the offline doors with a pending lockdown."""

    active_names: list[str]
    pending_names: list[str]
    is_site_wide: bool


def allow_viewer_role[View: Callable[..., object]](view: View) -> View:
    """Mark `view` as readable by the viewer role."""
    view.__dict__["is_viewer_allowed"] = True
    return view


def is_viewer_allowed() -> bool:
    """Return whether the requested view is marked with `allow_viewer_role`."""
    return getattr(current_app.view_functions[request.endpoint or ""], "is_viewer_allowed", False)


def get_site_snapshot() -> SiteSnapshot:
    """Return the site snapshot, which is read once per request."""
    if "site_snapshot" not in g:
        g.site_snapshot = g.console.site.read_snapshot()
    snapshot: SiteSnapshot = g.site_snapshot
    return snapshot


def get_time_zone() -> tzinfo | None:
    """Return the doors' time zone, or None for this host's local zone. Read once per request."""
    if "time_zone" not in g:
        g.time_zone = g.console.get_time_zone()
    zone: tzinfo | None = g.time_zone
    return zone


def get_person_or_404(person_id: str) -> PersonRecord:
    """Return the person with `person_id`, or abort with 404."""
    return get_site_snapshot().people.get(person_id) or abort(
        404, "This person is not at this site."
    )


def get_door_or_404(door_id: str) -> DoorRecord:
    """Return the door with `door_id`, or abort with 404."""
    return get_doors_by_id().get(door_id) or abort(404, "This door is not at this site.")


def get_doors_by_id() -> dict[str, DoorRecord]:
    """Return the site's doors by id, sorted by name."""
    sorted_doors = sorted(
        get_site_snapshot().doors.values(), key=lambda door: get_door_name(door).casefold()
    )
    return {compute_door_id(door.address): door for door in sorted_doors}


def get_door_name(door: DoorRecord) -> str:
    """Return the name of `door`, or its address if the name is not known yet."""
    return door.name or door.address


def get_door_supervisor(door: DoorRecord) -> DoorSupervisor:
    """Return the supervisor of `door`."""
    supervisor: DoorSupervisor = g.console.get_door_supervisor(door.address)
    return supervisor


def get_door_summary(door: DoorRecord) -> DoorSummary:
    """Return the `DoorSummary` of `door`: its last reported state and its errors."""
    return summarize_door(door, get_door_supervisor(door))


def get_lockdown_summary() -> LockdownSummary:
    """Return the names of the doors with a reported lockdown, and with a pending lockdown."""
    summaries = [
        (get_door_name(door), get_door_summary(door)) for door in get_doors_by_id().values()
    ]
    active_names = [name for name, summary in summaries if summary.state == "lockdown"]
    return LockdownSummary(
        active_names,
        [name for name, summary in summaries if summary.is_lockdown_pending],
        is_site_wide=len(active_names) == len(summaries) > 1,
    )


def format_recent_time(timestamp: float) -> str:
    """Format `timestamp` in the site's time zone, as in "today 14:05" or "2030-12-31 14:05"."""
    zone = get_time_zone()
    date_text, time_text = format_timestamp(timestamp, zone).split()
    day_offset = (datetime.fromtimestamp(timestamp, zone).date() - datetime.now(zone).date()).days
    return f"{_DAY_NAME_BY_OFFSET.get(day_offset, date_text)} {time_text}"


def get_effective_access(person: PersonRecord) -> EffectiveAccess:
    """Return the effective access of `person` under the site's groups and holidays."""
    return build_effective_access(get_site_snapshot(), person)


def evaluate_current_access(person: PersonRecord) -> SiteAccess:
    """Evaluate the current access status of `person` at each door."""
    snapshot = get_site_snapshot()
    if g.get("evaluator_snapshot") is not snapshot:
        now = datetime.now().astimezone(get_time_zone())
        g.evaluator_snapshot = snapshot
        g.access_evaluator = SiteAccessEvaluator(snapshot, now, list_reported_doors())
    site_access: SiteAccess = g.access_evaluator.evaluate_person(person)
    return site_access


def list_reported_doors(door: DoorRecord | None = None) -> list[ReportedDoor]:
    """Return `door` (None: every door) with its last reported state, for `evaluate_site_access`."""
    snapshot = get_site_snapshot()
    if g.get("reported_doors_snapshot") is not snapshot:
        live_doors = {
            address: _apply_live_state(record) for address, record in snapshot.doors.items()
        }
        stopped_ids = {
            record.id
            for record in live_doors.values()
            if get_door_summary(record).state == "stopped"
        }
        g.reported_doors_snapshot, g.reported_doors = (
            snapshot,
            [
                replace(reported, is_in_service=reported.id not in stopped_ids)
                for reported in replace(snapshot, doors=live_doors).list_reported_doors()
            ],
        )
    return [reported for reported in g.reported_doors if door is None or reported.id == door.id]


def _apply_live_state(door: DoorRecord) -> DoorRecord:
    """Return `door` with its supervisor's lockdown state and revocations, which may be newer."""
    summary = get_door_summary(door)
    if door.access_state and summary.state:
        state = structs.replace(door.access_state, lockdown=summary.state == "lockdown")
        door = structs.replace(door, access_state=state)
    if summary.is_online:
        door = structs.replace(door, revoked=tuple(get_door_supervisor(door).revoked_ids))
    return door


def get_current_denial_reason(person: PersonRecord) -> str | None:
    """Return the current denial reason for `person`, or None if any door would grant access."""
    return evaluate_current_access(person).message


def list_doors_with_local_revocation(person: PersonRecord) -> list[DoorRecord]:
    """Return the doors at which `person` was revoked by the door's own command or page."""
    return [
        door
        for door in get_doors_by_id().values()
        if person.id in get_door_supervisor(door).revoked_ids
    ]


def list_sync_statuses(person: PersonRecord | None = None) -> list[DoorSyncStatus]:
    """Return each door's sync status for the last change to `person` (the site if None)."""
    return [
        DoorSyncStatus(get_door_name(door), *_get_sync_status(door, person))
        for door in get_doors_by_id().values()
    ]


def _get_sync_status(door: DoorRecord, person: PersonRecord | None) -> tuple[str, str]:
    snapshot, supervisor = get_site_snapshot(), get_door_supervisor(door)
    has_access_list = door.revision_number >= (
        person.revision_number if person else snapshot.revision_number
    )
    output = snapshot.get_output_for_door(door)
    needs_bundle = output is not None and door.release != output.release
    if person:
        is_bundle_pending = needs_bundle or not person.photo_count or g.console.worker.is_training
        needs_bundle = (
            is_bundle_pending and person.directory_name is not None and not person.revoked
        )
    if has_access_list and not needs_bundle:
        if person and person.id in supervisor.revoked_ids and not person.revoked:
            return "error", "used" if person.once else "revoked at this door"
        return "success", "up to date"
    if supervisor.connection_error:
        return "warning", "offline"
    if door.problem:
        return "error", "update rejected"
    if has_access_list and was_rolled_back(snapshot, door):
        return "warning", "uses older face data"
    if has_access_list and g.console.worker.errors_by_component:
        return "error", "blocked: see Doors"
    return "info", "preparing faces…" if has_access_list else "sending…"


def is_group_member(person: PersonRecord, group: str) -> bool:
    """Return whether `person` is explicitly assigned to `group`."""
    groups = person.access_attributes.groups
    return isinstance(groups, tuple) and is_name_included(group, groups)


def should_show_field(field: str, person: PersonRecord | None = None) -> bool:
    """Return whether `field` ("groups" or "doors") applies to this site or to `person`."""
    if field == "groups":
        return get_site_snapshot().settings.has_had_groups
    return len(get_site_snapshot().doors) > 1 or (
        person is not None and person.access_attributes.doors is not None
    )


def parse_checked_names(field: str) -> NameSelection:
    """Parse the `render_name_checkboxes` group `field`. "all" must be checked alone."""
    checked_names = request.form.getlist(field)
    if "all" in checked_names and len(checked_names) > 1:
        raise UsageError(
            f"select either specific {field} or all {field}, but not both; got 'all' and "
            f"{len(checked_names) - 1} more in field `{field}`"
        )
    return "all" if "all" in checked_names else tuple(checked_names)


def to_checkbox_values(names: NameSelection | None) -> list[str]:
    """Return the checkbox values that represent `names`."""
    return ["all"] if names == "all" else list(names or ())


def build_public_url(endpoint: str, **values: Any) -> str:
    """Return the absolute URL of `endpoint` on the public address, ignoring the Host header."""
    path = url_for(endpoint, **values).removeprefix(request.script_root)
    return f"{g.console.address.get_public_url()}{path}"


def render_qr_code(text: str) -> Markup:
    """Render `text` as a QR code in inline SVG."""
    svg = io.BytesIO()
    segno.make_qr(text).save(
        svg, "svg", xmldecl=False, omitsize=True, light="#fff", title="QR code"
    )
    return Markup(svg.getvalue().decode())


TEMPLATE_GLOBALS: dict[str, Any] = {
    "get_site_snapshot": get_site_snapshot,
    "get_doors_by_id": get_doors_by_id,
    "get_door_name": get_door_name,
    "get_door_supervisor": get_door_supervisor,
    "get_door_summary": get_door_summary,
    "get_lockdown_summary": get_lockdown_summary,
    "format_recent_time": format_recent_time,
    "format_period_end": lambda timestamp: format_period_end(timestamp, get_time_zone()),
    "get_time_zone": get_time_zone,
    "format_site_time": lambda timestamp, **options: format_timestamp(
        timestamp, get_time_zone(), **options
    ),
    "get_current_denial_reason": get_current_denial_reason,
    "list_doors_with_local_revocation": list_doors_with_local_revocation,
    "should_show_field": should_show_field,
    "list_sync_statuses": list_sync_statuses,
    "format_name_selection": format_name_selection,
    "render_qr_code": render_qr_code,
    "count_pending_approvals": lambda: invitations.count_pending_approvals(g.db),
}
