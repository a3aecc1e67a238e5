"""Bulk changes: synchronises a membership system's list, and imports or exports a roster."""

import contextlib
import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from edgeface.access.access_diff import diff_access_lists
from edgeface.access.access_list import MAX_MEMBERS
from edgeface.common.errors import InvalidValueError, LimitExceededError
from edgeface.common.parallel import map_items_in_parallel
from edgeface.site import people
from edgeface.site.groups import format_name_selection
from edgeface.site.member_list import (
    DEFERRED_ERROR_MESSAGE,
    MembershipSyncResult,
    apply_member_list,
    list_card_hash_arguments,
    precompute_card_hashes,
)
from edgeface.site.membership_entry import MembershipEntry
from edgeface.site.people import ConflictError
from edgeface.site.roster import DEFAULT_LIST_FORMAT, parse_roster
from edgeface.site.spreadsheet import encode_csv
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import ListFormat, PersonRecord, SiteSnapshot

# Above this count, PIN and card hashing takes over 1 s, so restrictions are committed first.
_MAX_HASHES_IN_ONE_TRANSACTION = 100


def sync_membership(
    site: Site,
    entries: Sequence[MembershipEntry],
    *,
    is_complete: bool = True,
    force: bool = False,
    dry_run: bool = False,
) -> MembershipSyncResult:
    """Authorize `entries` and, if `is_complete`, deauthorize all others. Preserves revocations.

    Unless `force` is set, raise ListTooShortError if a complete list is empty, or if all members
    or more than `_MAX_DROPPED_FRACTION` of them (and more than one) would lose access.
    """
    if len(entries) > MAX_MEMBERS:
        raise LimitExceededError(
            f"a site has at most {MAX_MEMBERS} people, got {len(entries)}",
            limit=MAX_MEMBERS,
            count=len(entries),
        )
    _require_no_roster(site, snapshot := site.read_snapshot())
    entries = [
        dataclasses.replace(entry, edit=replace(entry.edit, is_authorized=not entry.is_inactive))
        for entry in entries
    ]
    return _apply_entries(
        site, snapshot, entries, is_complete=is_complete, force=force, dry_run=dry_run
    )


def import_roster(
    site: Site,
    content: bytes,
    *,
    format_overrides: ListFormat = DEFAULT_LIST_FORMAT,
    is_complete: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> MembershipSyncResult:
    """Import the spreadsheet `content`. An empty cell clears a field; a missing column does not.

    `format_overrides` is saved in the site's settings.
    """
    _require_no_roster(site, snapshot := site.read_snapshot())
    list_format = snapshot.settings.list_format.merge_overrides(format_overrides)
    entries = parse_roster(content, "the list", list_format).entries
    return _apply_entries(
        site,
        snapshot,
        entries,
        format_overrides,
        is_complete=is_complete,
        force=force,
        dry_run=dry_run,
    )


def export_roster(snapshot: SiteSnapshot) -> bytes:
    """Return the members in `snapshot` as a CSV roster, without PINs and guest periods."""
    header = ("name", "status", "card", "schedule", "starts", "expires", "groups", "doors", "mode")
    return encode_csv(
        [
            (*header, "extra cards"),
            *(_build_roster_row(snapshot, person) for person in people.search_people(snapshot)),
        ]
    )


def _apply_entries(
    site: Site,
    snapshot: SiteSnapshot,
    entries: Sequence[MembershipEntry],
    format_overrides: ListFormat = DEFAULT_LIST_FORMAT,
    *,
    is_complete: bool,
    force: bool,
    dry_run: bool,
) -> MembershipSyncResult:
    """Hash the credentials of `entries` for `snapshot` without the write lock, then apply them."""
    pins = {entry.edit.pin for entry in entries if isinstance(entry.edit.pin, str)}
    pin_hashes: dict[str, str | None] = {}
    card_hash_arguments = list_card_hash_arguments(snapshot, entries)

    def store_pin_hash(pin: str) -> None:
        with contextlib.suppress(InvalidValueError):  # reported as the error of its entry
            pin_hashes[pin] = people.hash_pin(snapshot, pin)

    def commit_entries(entries: Sequence[MembershipEntry]) -> MembershipSyncResult:
        with site.open_transaction(dry_run=dry_run) as transaction:
            _require_no_roster(site, transaction.snapshot)
            settings = transaction.snapshot.settings
            if settings.site != snapshot.settings.site:  # the site id salts `pin_hashes`
                raise ConflictError(
                    f"the site's id changed from {snapshot.settings.site} to {settings.site} "
                    "during the request; send it again"
                )
            transaction.snapshot.settings = replace(
                settings, list_format=settings.list_format.merge_overrides(format_overrides)
            )
            return apply_member_list(
                site,
                transaction,
                entries,
                is_complete=is_complete,
                force=force,
                dry_run=dry_run,
                pin_hashes=pin_hashes,
            )

    initial_list = None
    if len(pins) + len(card_hash_arguments) > _MAX_HASHES_IN_ONE_TRANSACTION and not dry_run:
        initial_list = site.read_access_list()
        # An entry with an error can only restrict access.
        commit_entries(
            [
                dataclasses.replace(
                    entry, error_message=entry.error_message or DEFERRED_ERROR_MESSAGE
                )
                for entry in entries
            ]
        )
    list(map_items_in_parallel(store_pin_hash, pins))
    precompute_card_hashes(card_hash_arguments)
    result = commit_entries(entries)
    if initial_list is None:
        return result
    return dataclasses.replace(
        result, changes=diff_access_lists(initial_list, site.read_access_list())
    )


def _require_no_roster(site: Site, snapshot: SiteSnapshot) -> None:
    if snapshot.settings.roster:
        raise ConflictError(
            "this site's members come from the roster "
            f"{site.resolve_stored_path(snapshot.settings.roster)}; edit that "
            "file, or stop using it with `edgeface train --no-roster`",
            roster=snapshot.settings.roster,
        )


def _build_roster_row(snapshot: SiteSnapshot, person: PersonRecord) -> list[str]:
    attributes = person.access_attributes
    status = "revoked" if person.revoked else "active" if snapshot.is_listed(person) else "inactive"
    selections = (
        None if selection is None else format_name_selection(selection)
        for selection in (attributes.groups, attributes.doors)
    )
    cells = (
        attributes.card,
        attributes.schedule,
        attributes.first_day,
        attributes.last_day,
        *selections,
        attributes.mode,
        "; ".join(person.extra_cards),
    )
    return [person.name, status, *(str(cell or "") for cell in cells)]
