"""The view of the site's change journal."""

from flask import Blueprint, g, render_template, request

from edgeface.storage.site.database import JournalEntry
from edgeface.web.common.pagination import PAGE_SIZE
from edgeface.web.console import card_privacy
from edgeface.web.console.pages import context

_LABEL_BY_ACTION = {
    "add": "Added",
    "change": "Changed",
    "delivery": "Delivery PIN issued",
    "delivery cancelled": "Delivery PIN cancelled",
    "delivery used": "Delivery PIN used",
    "deploy": "Face data sent",
    "enrol": "Enrolled",
    "erase": "Erased a person",
    "found": "Photos found",
    "recover": "Merged the access list of a door",
    "reinstate": "Reinstated",
    "rename": "Renamed",
    "revoke": "Revoked",
    "train": "Face data prepared",
}
_TEXT_BY_FIELD_CHANGE = {
    "admitted: True": "access granted",
    "admitted: False": "access withdrawn",
    "card: set": "card set",
    "mode: pin": "mode: PIN",
    "pin: set": "PIN set",
    "pin: cleared": "PIN cleared",
    "since: set": "start time set",
    "since: cleared": "start time cleared",
    "until: set": "end time set",
    "until: cleared": "end time cleared",
}

pages = Blueprint("history", __name__)


@pages.get("/history")
@context.allow_viewer_role
def show_history() -> str:
    """Render one page of the site's change journal."""
    before_number = min(abs(request.args.get("before", 2**62, type=int)), 2**62)
    entries = g.site.read_journal(
        request.args.get("person"), before=before_number, limit=PAGE_SIZE + 1
    )
    next_cursor = entries[-2].number if len(entries) > PAGE_SIZE else None
    return render_template("history.html", journal=entries[:PAGE_SIZE], next_cursor=next_cursor)


@pages.app_template_filter()
def format_journal_action(entry: JournalEntry) -> str:
    """Return the label of the action of `entry`."""
    return _LABEL_BY_ACTION.get(entry.action) or entry.action.capitalize()


@pages.app_template_filter()
def format_journal_detail(entry: JournalEntry) -> str:
    """Return `entry.detail` as page text: no recipe names, and door names instead of addresses."""
    detail = entry.detail or ""
    if entry.action == "train":
        return ""
    if entry.action == "change":
        return "; ".join(_TEXT_BY_FIELD_CHANGE.get(part, part) for part in detail.split("; "))
    if entry.action == "revoke":
        return card_privacy.mask_free_text(detail)
    if entry.action in ("deploy", "recover", "door"):
        address, separator, change = detail.partition(": ")
        if door := context.get_site_snapshot().doors.get(address):
            return context.get_door_name(door) + separator + change
    return detail
