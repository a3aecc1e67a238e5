"""Bulk operations: membership list synchronisation, and roster import and export."""

import contextlib
from collections.abc import Callable
from typing import Annotated, Any, Self, override

import msgspec
from flask import g
from msgspec import Meta

from edgeface.access.access_diff import AccessListDiff, ChangeKind
from edgeface.access.access_list import MAX_MEMBERS, Name
from edgeface.access.decisions import get_reason_code
from edgeface.site import membership
from edgeface.site.access_evaluation import preview_change, record_change
from edgeface.site.member_list import MembershipSyncResult
from edgeface.site.membership_entry import MembershipEntry
from edgeface.site.spreadsheet import MAX_SPREADSHEET_BYTES
from edgeface.storage.site.database import Site
from edgeface.web.api.people import NewPerson
from edgeface.web.api.routing import BinaryBody, RequestSchema, register_operation


class ListedPerson(NewPerson, frozen=True, kw_only=True):
    """A membership list entry. `key` is the caller's id; changing its `name` renames the person."""

    key: Name | None = None


_LISTED_PERSON_FIELDS = msgspec.structs.fields(ListedPerson)


class _InvalidListedPerson(ListedPerson, frozen=True, kw_only=True):
    """The valid fields of an entry that does not match `ListedPerson`."""

    error_message: str


class _UnvalidatedMemberList(RequestSchema, frozen=True):
    members: Annotated[list[Any], Meta(max_length=MAX_MEMBERS)]


class WholeList(RequestSchema, frozen=True):
    """The complete list of current members."""

    members: Annotated[list[ListedPerson], Meta(max_length=MAX_MEMBERS)]

    @classmethod
    @override
    def from_json_value(cls, value: object) -> Self:
        """Convert each entry of `value` separately, so an invalid one does not fail the request."""
        return cls(
            list(map(_convert_entry, msgspec.convert(value, _UnvalidatedMemberList).members))
        )


class NewName(RequestSchema, frozen=True):
    """The new name of a door or group."""

    name: Name


class ChangeOptions(RequestSchema, frozen=True):
    """Options of a write. With `dry_run`, the response lists the changes, and nothing is saved."""

    dry_run: bool = False


class SyncOptions(ChangeOptions, frozen=True):
    """Synchronisation options. `force` accepts an empty or much shorter list."""

    force: bool = False


class ImportOptions(SyncOptions, frozen=True):
    """Import options. With `whole`, people who are not in the file lose access."""

    whole: bool = False


class ChangedField(msgspec.Struct):
    """A changed `field` with its `before` and `after` values, without card numbers or PINs."""

    field: str
    before: str
    after: str


class DoorAccessChange(msgspec.Struct):
    """One person's change at `doors`. `before` and `after` are reason codes, or null for access.

    A null in `doors` stands for any door that no rule names.
    """

    id: str
    name: str
    doors: tuple[str | None, ...]
    kind: ChangeKind
    before: str | None
    after: str | None
    fields: list[ChangedField]


class AccessChanges(msgspec.Struct):
    """The names of the people who gain access, lose access, or have changed restrictions."""

    gain: list[str]
    lose: list[str]
    moved: list[str]
    details: list[DoorAccessChange]


class RejectedEntry(msgspec.Struct):
    """An invalid entry, which grants no access. `row` is its 1-based index or file line number."""

    row: int
    name: str
    message: str


class SyncResult(msgspec.Struct):
    """A synchronisation result. `erased` lists the names skipped because the person was erased."""

    changes: AccessChanges
    added: list[str]
    erased: list[str]
    rejected: list[RejectedEntry]


def to_access_changes_schema(changes: AccessListDiff) -> AccessChanges:
    """Convert `changes` to the API schema."""
    gain, lose, moved = (
        [member.name for member in members]
        for members in (changes.gained, changes.lost, changes.modified)
    )
    details = [
        DoorAccessChange(
            change.person_id,
            change.name,
            change.doors,
            change.kind,
            change.before and get_reason_code(change.before),
            change.after and get_reason_code(change.after),
            [ChangedField(*field) for field in change.fields],
        )
        for change in changes.changes
    ]
    return AccessChanges(gain, lose, moved, details)


def apply_or_preview(query: ChangeOptions, apply_change: Callable[[Site], object]) -> AccessChanges:
    """Call `apply_change` on the site, or on a copy if `query.dry_run`, and return its changes."""
    return to_access_changes_schema(
        preview_change(g.site, apply_change)
        if query.dry_run
        else record_change(g.site, apply_change)[1]
    )


def _convert_entry(value: object) -> ListedPerson:
    """Convert `value` to `ListedPerson`, or to `_InvalidListedPerson` with its valid fields."""
    try:
        return msgspec.convert(value, ListedPerson)
    except msgspec.ValidationError as error:
        error_message = str(error)[:500]
    values = value if isinstance(value, dict) else {}
    # An invalid `admitted` value denies access, as an unknown status in a roster file does.
    valid_fields: dict[str, Any] = {"name": ""} | (
        {"admitted": False} if "admitted" in values else {}
    )
    for field in _LISTED_PERSON_FIELDS:
        if field.name in values:
            with contextlib.suppress(msgspec.ValidationError):
                valid_fields[field.name] = msgspec.convert(values[field.name], field.type)
    return _InvalidListedPerson(**valid_fields, error_message=error_message)


def _to_sync_result_schema(result: MembershipSyncResult) -> SyncResult:
    return SyncResult(
        to_access_changes_schema(result.changes),
        result.added_names,
        result.erased_names,
        [RejectedEntry(row.row_number, row.name, row.message) for row in result.rejected_rows],
    )


@register_operation("PUT", "/members", "people:write", max_bytes=MAX_SPREADSHEET_BYTES)
def sync_members(body: WholeList, query: SyncOptions) -> SyncResult:
    """Grant access to exactly the people in `members`

    The operation is idempotent. Omitted people keep their photos, and revocations remain in force.
    An empty or much shorter list fails with the code `list_too_short` unless `force` is true.
    An invalid entry grants nothing and is listed in `rejected`; the other entries apply.
    """
    entries = [
        MembershipEntry(
            member.name,
            member.to_person_edit(),
            member.key,
            error_message=member.error_message
            if isinstance(member, _InvalidListedPerson)
            else None,
        )
        for member in body.members
    ]
    return _to_sync_result_schema(
        membership.sync_membership(g.site, entries, force=query.force, dry_run=query.dry_run)
    )


@register_operation("GET", "/roster", "people:write")
def export_roster() -> Annotated[bytes, BinaryBody("text/csv")]:
    """Export all members as CSV, including card numbers"""
    return membership.export_roster(g.site.read_snapshot())


@register_operation("POST", "/roster", "people:write", max_bytes=MAX_SPREADSHEET_BYTES)
def import_roster(
    body: Annotated[bytes, BinaryBody("application/octet-stream")], query: ImportOptions
) -> SyncResult:
    """Import people and restrictions from the CSV or .xlsx file in the request body"""
    result = membership.import_roster(
        g.site, body, is_complete=query.whole, force=query.force, dry_run=query.dry_run
    )
    return _to_sync_result_schema(result)
