"""Operations on doors."""

from datetime import datetime
from typing import Annotated

import msgspec
from flask import g
from msgspec import Meta

from edgeface.access.commands import DoorCommand
from edgeface.access.door_state import DoorStateName
from edgeface.common.errors import InvalidStateError, InvalidValueError, OperationFailedError
from edgeface.service.messages import MAX_TIMED_UNLOCK_SECONDS, Status
from edgeface.site import door_names
from edgeface.site.door_status import is_up_to_date
from edgeface.storage.site.records import DoorRecord
from edgeface.web.api.membership import AccessChanges, ChangeOptions, NewName, apply_or_preview
from edgeface.web.api.routing import (
    RequestSchema,
    register_operation,
    require_scope,
    to_utc_datetime,
)
from edgeface.web.console.door_supervisor import compute_door_id
from edgeface.web.console.pages import context


class DoorView(msgspec.Struct):
    """A door's state. `status` is null while the door is offline or its service is stopped.

    `state` is the last reported state, as of `reported`. `lockdown` includes a pending lockdown.
    A door with `is_deleted` still admits people, until it is reached.
    """

    id: str
    name: str
    is_away: bool
    is_up_to_date: bool
    lockdown: bool
    problem: str | None
    status: Status | None
    state: DoorStateName | None
    reported: datetime | None
    hold_until: datetime | None
    lockdown_pending: bool
    is_deleted: bool


class DeletionOptions(ChangeOptions, frozen=True):
    """Options of a door's deletion. `gone` states that its device no longer exists."""

    gone: bool = False


class Command(RequestSchema, frozen=True):
    """A door command. `unlock` with `seconds` is a timed unlock; `resume` ends a lockdown."""

    command: DoorCommand
    seconds: Annotated[float, Meta(ge=1, le=MAX_TIMED_UNLOCK_SECONDS)] | None = None


@register_operation("GET", "/doors", "doors:read")
def list_doors() -> list[DoorView]:
    """List the doors and their health"""
    return list(map(_to_door_view, context.get_doors_by_id().values()))


@register_operation("GET", "/doors/<door>", "doors:read")
def get_door(door: str) -> DoorView:
    """Get the state and health of `door`"""
    return _to_door_view(context.get_door_or_404(door))


@register_operation("PATCH", "/doors/<door>", "people:write")
def rename_door(door: str, body: NewName, query: ChangeOptions) -> AccessChanges:
    """Rename `door`, keeping its rules"""
    door_id = _get_site_door_id(door)
    return apply_or_preview(query, lambda site: door_names.rename_door(site, door_id, body.name))


# A deleted door admits nobody, so deletion also requires the scope `doors:control`.
@register_operation("DELETE", "/doors/<door>", "doors:control")
def delete_door(door: str, query: DeletionOptions) -> AccessChanges:
    """Delete `door`, unless an access rule refers to it

    The device receives an empty access list. If it cannot be reached, the status is 409 and the
    console keeps trying, unless `gone` is set. The token also needs the scope `people:write`.
    """
    require_scope("people:write")
    door_id = _get_site_door_id(door)
    addresses: list[str] = []
    changes = apply_or_preview(
        query, lambda site: addresses.extend(door_names.delete_door(site, door_id))
    )
    if not query.dry_run:
        g.console.decommission_doors(addresses, is_gone=query.gone)
    return changes


@register_operation("POST", "/doors/<door>/commands", "doors:control", status=204)
def command_door(door: str, body: Command) -> None:
    """Send `command` to `door`"""
    _send_command([context.get_door_or_404(door)], body)


@register_operation("POST", "/commands", "doors:control", status=204)
def command_all_doors(body: Command) -> None:
    """Send `command` to every door

    An error response lists the doors that failed; all other doors executed `command`. Only a
    lockdown is queued for an offline door.
    """
    _send_command(list(context.get_doors_by_id().values()), body)


def _get_site_door_id(door: str) -> str:
    """Return the stable id of `door`, or its address if it has never connected."""
    record = context.get_door_or_404(door)
    return record.id or record.address


def _send_command(doors: list[DoorRecord], body: Command) -> None:
    if not doors:
        raise InvalidStateError(f"this site has no doors to receive the command `{body.command}`")
    if body.seconds is not None and body.command != DoorCommand.UNLOCK:
        raise InvalidValueError(
            f"`seconds` requires the command `unlock`, got `{body.command}`",
            command=body.command,
            seconds=body.seconds,
        )
    names = {door.address: context.get_door_name(door) for door in doors}
    if failures := g.console.send_door_command(list(names), body.command, g.actor, body.seconds):
        raise OperationFailedError(
            "; ".join(f"{names[address]}: {message}" for address, message in failures.items()),
            addresses=list(failures),
        )


def _to_door_view(door: DoorRecord) -> DoorView:
    supervisor, summary = context.get_door_supervisor(door), context.get_door_summary(door)
    return DoorView(
        id=compute_door_id(door.address),
        name=context.get_door_name(door),
        is_away=supervisor.connection_error is not None,
        is_up_to_date=is_up_to_date(context.get_site_snapshot(), door),
        lockdown=summary.state == "lockdown" or summary.is_lockdown_pending,
        problem=supervisor.error_message or door.problem,
        status=supervisor.last_status,
        state=summary.state,
        reported=to_utc_datetime(summary.report_time) if summary.report_time else None,
        hold_until=to_utc_datetime(summary.hold_until) if summary.hold_until else None,
        lockdown_pending=summary.is_lockdown_pending,
        is_deleted=door.is_deleted,
    )
