"""Views that add, rename and delete a door, and resolve a conflict over its access list."""

from flask import Blueprint, g, render_template, request
from flask.typing import ResponseReturnValue

from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.common.errors import (
    InvalidStateError,
    InvalidValueError,
    OperationFailedError,
    UsageError,
)
from edgeface.common.names import normalize_name
from edgeface.protocol.client.connection import (
    DoorConnectionError,
    open_connection,
    validate_address,
)
from edgeface.site import door_names, doors, recovery
from edgeface.site.people import ConflictError
from edgeface.storage.site.records import DoorRecord
from edgeface.web.common import forms
from edgeface.web.common.message_formatting import format_error, format_sentence
from edgeface.web.console.door_summary import describe_connection_error
from edgeface.web.console.door_supervisor import RESPONSE_TIMEOUT_SECONDS, compute_door_id
from edgeface.web.console.pages import context
from edgeface.web.console.pages.context import get_door_or_404
from edgeface.web.console.pages.sync_notices import flash_sync_result

pages = Blueprint("door_settings", __name__, url_prefix="/doors")


@pages.get("/new")
def show_add_form() -> str:
    """Render the form for a new door, with the public key that the door must trust."""
    return render_template("door_form.html", public_key=get_public_key(load_signing_key()).hex())


@pages.post("/new")
def add_door() -> ResponseReturnValue:
    """Add the door in the field `address`. It must be reachable, unless `unreachable` is set."""
    with forms.flash_result("The door is added."):
        address = _parse_address_field()
        if duplicate := _find_duplicate_door(
            address, allow_unreachable="unreachable" in request.form
        ):
            raise ConflictError(
                f"the door at {address} has already been added, as "
                f"{context.get_door_name(duplicate)}",
                address=address,
            )
        doors.add_door(g.site, address)
        return forms.redirect_to_endpoint("doors.show_door", door_id=compute_door_id(address))
    return forms.redirect_to_endpoint(".show_add_form")


@pages.post("/<door_id>/rename")
def rename_door(door_id: str) -> ResponseReturnValue:
    """Rename `door_id` to the field `name`, preserving its access rules and events."""
    door = get_door_or_404(door_id)
    with forms.flash_result("The door is renamed."):
        if not door.id:
            raise InvalidStateError(
                f"the door at {door.address} cannot be renamed until it has connected"
            )
        door_names.rename_door(g.site, door.id, forms.get_text_field("name"))
    return forms.redirect_to_endpoint("doors.show_door", door_id=door_id)


@pages.post("/<door_id>/forget")
def delete_door(door_id: str) -> ResponseReturnValue:
    """Delete `door_id`, unless a rule refers to it. The field `gone` removes an offline device."""
    door = get_door_or_404(door_id)
    with forms.flash_result("The door is deleted."):
        addresses = door_names.delete_door(g.site, door.id or door.address)
        g.console.decommission_doors(addresses, is_gone="gone" in request.form)
        return forms.redirect_to_endpoint("doors.show_home")
    return forms.redirect_to_endpoint("doors.show_door", door_id=door_id)


@pages.get("/<door_id>/conflict")
def show_list_conflict(door_id: str) -> ResponseReturnValue:
    """Render the conflict resolution options for `door_id`, which rejected the access list."""
    summary = context.get_door_summary(door := get_door_or_404(door_id))
    if summary.list_conflict is None:
        return forms.redirect_to_endpoint("doors.show_door", door_id=door_id)
    return render_template("list_conflict.html", door_id=door_id, door=door, summary=summary)


@pages.post("/<door_id>/recover")
def recover_site(door_id: str) -> ResponseReturnValue:
    """Merge the newer access list of `door_id` into the site, and send the result to all doors."""
    address = get_door_or_404(door_id).address
    with forms.flash_result():
        result = recovery.recover_site(g.site.photo_directory, address, g.actor)
        doors.push_access_list(g.site, [address])
        change_lines = result.changes.format_lines() if result.changes else []
        message = " ".join(["The lists are merged.", *map(format_sentence, change_lines)])
        flash_sync_result(message, f"{message} The result has not reached {{doors}} yet.")
        if result.warnings:
            warnings = map(format_error, result.warnings)
            forms.flash_notice(" ".join([g.login.notice.message, *warnings]), "warning")
    return forms.redirect_to_endpoint("doors.show_door", door_id=door_id)


@pages.post("/<door_id>/replace")
def replace_access_list(door_id: str) -> ResponseReturnValue:
    """Overwrite the access list of `door_id` with this site's, even if another site issued it."""
    with forms.flash_result("The door now uses this site's access list."):
        (result,) = doors.update_doors(g.site, [get_door_or_404(door_id).address], replace=True)
        if rejections := [step.summary for step in result.results if not step.ok]:
            cause = (
                rejections[0] if result.is_reachable else describe_connection_error(rejections[0])
            )
            raise OperationFailedError(cause, door_id=door_id)
    return forms.redirect_to_endpoint("doors.show_door", door_id=door_id)


def _parse_address_field() -> str:
    try:
        return validate_address(address := forms.get_text_field("address"))
    except UsageError as error:
        raise UsageError(
            f"the address must look like pi@front-door.local, got {address[:80]!r}"
        ) from error


def _find_duplicate_door(address: str, *, allow_unreachable: bool) -> DoorRecord | None:
    """Return the existing door record for the device at `address`, or None if it is new.

    Raise InvalidValueError if the connection fails, unless `allow_unreachable` is true.
    """
    known_doors = context.get_site_snapshot().doors.values()
    if door := next(
        (door for door in known_doors if door.address.lower() == address.lower()), None
    ):
        return door
    try:
        with open_connection(
            address, interactive=False, timeout_seconds=RESPONSE_TIMEOUT_SECONDS
        ) as connection:
            handshake = connection.handshake
    except DoorConnectionError as error:
        if allow_unreachable:
            return None
        raise InvalidValueError(
            f"{describe_connection_error(str(error))} The door at {address} was not added: "
            "check the address, or select “It is not set up yet”",
            address=address,
        ) from error
    # `door_key` is not unique: restoring a backup copies it to another door.
    identity = handshake.door_key.hex(), normalize_name(handshake.name)
    return next(
        (
            door
            for door in known_doors
            if (door.key, normalize_name(door.reported_name)) == identity
        ),
        None,
    )
