"""Views for roster import and export. A preview's URL identifies its file and its mapping."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple

from flask import Blueprint, Response, g, render_template, request
from flask.typing import ResponseReturnValue

from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.site import membership, people
from edgeface.site.member_list import ListTooShortError, MembershipSyncResult
from edgeface.site.previewed_change import PreviewedChange, SiteChangedError, compute_preview
from edgeface.site.roster import DEFAULT_LIST_FORMAT, is_workbook
from edgeface.site.spreadsheet import MAX_SPREADSHEET_BYTES, RosterError
from edgeface.storage.console import events
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import ListFormat, PersonRecord, SiteSnapshot
from edgeface.web.common import forms
from edgeface.web.common.pagination import paginate_items
from edgeface.web.common.request_security import MAX_FORM_BYTES, limit_body_size
from edgeface.web.console.pages import preview_store
from edgeface.web.console.pages.change_review import SITE_CHANGED_MESSAGE
from edgeface.web.console.pages.context import get_site_snapshot
from edgeface.web.console.pages.roster_mapping import MappingForm, build_mapping_form
from edgeface.web.console.pages.sync_notices import flash_sync_result

# Fits one form field for each of `spreadsheet.MAX_COLUMNS` columns.
_MAX_MAPPING_FORM_BYTES = 64 * 1024
_LIST_PAGE_SIZE = 20

pages = Blueprint("roster", __name__, url_prefix="/roster")


@dataclass(frozen=True)
class RosterUpload:
    """An uploaded spreadsheet, and the admin's choices for importing it."""

    file_name: str
    content: bytes
    is_complete: bool
    format_overrides: ListFormat = DEFAULT_LIST_FORMAT


class RosterImportResult(NamedTuple):
    """The result of a roster import. `renames` lists (previous name, new name) pairs."""

    sync_result: MembershipSyncResult
    added_people: list[PersonRecord]
    renames: list[tuple[str, str]]


@dataclass(frozen=True)
class RosterPreview:
    """The `change` that importing `upload` would make, or the `error_text` that prevents it."""

    upload: RosterUpload
    mapping_form: MappingForm
    change: PreviewedChange[RosterImportResult] | None = None
    requires_force: bool = False
    error_text: str = ""


@pages.get("")
def show_roster() -> str:
    """Render the import form, and the `rejected_rows` of the preceding import, if any."""
    roster_path = get_site_snapshot().settings.roster
    rejected_rows = forms.get_redirect_result().get("rejected_rows", [])
    return render_template(
        "roster.html",
        roster_name=roster_path and PurePath(roster_path).name,
        rejected_page=paginate_items(rejected_rows, _LIST_PAGE_SIZE),
    )


@pages.get("/export.csv")
def export_roster() -> Response:
    """Return the roster as a CSV download, and log the export."""
    events.record_console_event(g.db, "export", "the roster was exported", g.actor)
    headers = {"Content-Disposition": 'attachment; filename="members.csv"'}
    return Response(
        membership.export_roster(get_site_snapshot()), mimetype="text/csv", headers=headers
    )


@pages.post("/preview")
@limit_body_size(MAX_SPREADSHEET_BYTES + MAX_FORM_BYTES)
def upload_roster() -> ResponseReturnValue:
    """Redirect to a preview of the uploaded spreadsheet."""
    with forms.flash_result():
        if not (file := request.files.get("roster")):
            raise UsageError("choose a spreadsheet (field `roster` has no file)")
        file_name = (file.filename or "")[:100]
        return _redirect_to_preview(RosterUpload(file_name, file.read(), "whole" in request.form))
    return forms.redirect_to_endpoint(".show_roster")


@pages.get("/preview/<preview_id>")
def show_preview(preview_id: str) -> ResponseReturnValue:
    """Render the mapping form, the rejected rows and the diff of the preview `preview_id`."""
    preview = preview_store.get_preview_or_404(preview_id, RosterPreview)
    if preview.change and not preview.change.is_current(get_site_snapshot()):
        return _restart_preview(preview.upload, SITE_CHANGED_MESSAGE)
    list_pages = {}
    if preview.change:
        sync_result, added_people, renames = preview.change.result
        list_pages = {
            "rejected_page": paginate_items(sync_result.rejected_rows, _LIST_PAGE_SIZE, "rejected"),
            "added_page": paginate_items(added_people, _LIST_PAGE_SIZE, "added"),
            "rename_page": paginate_items(renames, _LIST_PAGE_SIZE, "renamed"),
            "erased_page": paginate_items(sync_result.erased_names, _LIST_PAGE_SIZE, "erased"),
        }
    return render_template(
        "roster_preview.html",
        preview=preview,
        preview_id=preview_id,
        is_workbook=is_workbook(preview.upload.content),
        **list_pages,
    )


@pages.post("/preview/<preview_id>")
@limit_body_size(_MAX_MAPPING_FORM_BYTES)
def submit_preview(preview_id: str) -> ResponseReturnValue:
    """Run the field `action` on the preview `preview_id`: "preview", "import" or "cancel"."""
    preview = preview_store.get_preview_or_404(preview_id, RosterPreview)
    action = forms.get_text_field("action")
    if action == "cancel":
        preview_store.delete_preview(preview_id)
        return forms.redirect_to_endpoint(".show_roster")
    with forms.flash_result():
        overrides = preview.mapping_form.parse_overrides()
        upload = replace(
            preview.upload,
            is_complete="whole" in request.form,
            format_overrides=preview.upload.format_overrides.merge_overrides(overrides),
        )
        if action != "import" or preview.change is None:
            return _redirect_to_preview(upload)
        if upload != preview.upload:
            message = "You changed the settings. Check this updated preview, and confirm again."
            return _restart_preview(upload, message)
        if preview.requires_force and "force" not in request.form:
            raise UsageError("confirm that these members lose access (field `force` is missing)")
        try:
            sync_result = preview.change.commit(g.site).sync_result
        except SiteChangedError:
            return _restart_preview(upload, SITE_CHANGED_MESSAGE)
        preview_store.delete_preview(preview_id)
        flash_sync_result("Imported.", "Imported, but not in force yet at {doors}.")
        return forms.redirect_with_result(".show_roster", rejected_rows=sync_result.rejected_rows)
    return forms.redirect_to_endpoint(".show_preview", preview_id=preview_id)


def _restart_preview(upload: RosterUpload, message: str) -> ResponseReturnValue:
    with forms.flash_result():
        forms.flash_notice(message, "warning")
        return _redirect_to_preview(upload)
    return forms.redirect_to_endpoint(".show_roster")


def _redirect_to_preview(upload: RosterUpload) -> ResponseReturnValue:
    preview_id = preview_store.store_preview(_build_preview(upload, g.site.read_snapshot()))
    return forms.redirect_to_endpoint(".show_preview", preview_id=preview_id)


def _build_preview(upload: RosterUpload, snapshot: SiteSnapshot) -> RosterPreview:
    if snapshot.settings.roster:
        raise RosterError(
            f"cannot import {upload.file_name!r}: this site now follows a roster file"
        )
    list_format = snapshot.settings.list_format.merge_overrides(upload.format_overrides)
    mapping_form = build_mapping_form(upload.content, list_format)
    try:
        try:
            change = _preview_import(upload, snapshot, force=False)
        except ListTooShortError:
            change = _preview_import(upload, snapshot, force=True)
            return RosterPreview(upload, mapping_form, change, requires_force=True)
    except EdgefaceError as error:
        return RosterPreview(upload, mapping_form, error_text=mapping_form.describe_error(error))
    return RosterPreview(upload, mapping_form, change)


def _preview_import(
    upload: RosterUpload, snapshot: SiteSnapshot, *, force: bool
) -> PreviewedChange[RosterImportResult]:
    old_names = {person.id: person.name for person in snapshot.people.values()}

    def import_upload(site: Site) -> RosterImportResult:
        sync_result = membership.import_roster(
            site,
            upload.content,
            format_overrides=upload.format_overrides,
            is_complete=upload.is_complete,
            force=force,
        )
        members = people.search_people(site.read_snapshot())
        added_people = [person for person in members if person.id not in old_names]
        renames = [
            (old_names[person.id], person.name)
            for person in members
            if old_names.get(person.id, person.name) != person.name
        ]
        return RosterImportResult(sync_result, added_people, renames)

    return compute_preview(g.site, snapshot, import_upload)
