"""Views to erase a person, and to open the receipt of an erasure."""

from flask import Blueprint, abort, g, render_template
from flask.typing import ResponseReturnValue

from edgeface.common.errors import UsageError
from edgeface.storage.site.database import JournalEntry
from edgeface.web.common import forms
from edgeface.web.common.pagination import paginate_items
from edgeface.web.common.request_security import mark_polled_view
from edgeface.web.console.erasures import ErasureStatus
from edgeface.web.console.pages.context import allow_viewer_role, get_site_snapshot

pages = Blueprint("erasures", __name__)


@pages.post("/people/<person_id>/erase")
def erase_person(person_id: str) -> ResponseReturnValue:
    """Erase `person_id`, and redirect to the receipt. A repeated request only redirects."""
    is_repeated = has_receipt(person_id)
    if not is_repeated and person_id not in get_site_snapshot().people:
        abort(404, "This person is not at this site.")
    if not is_repeated or forms.get_text_field("retry"):
        with forms.flash_result():
            if not forms.get_text_field("sure"):
                raise UsageError(
                    "select the confirmation checkbox to erase this person (field `sure` is empty)"
                )
            g.console.erase_person(person_id, g.actor)
    if person_id in g.site.read_snapshot().people and not is_repeated:
        return forms.redirect_to_endpoint("people.show_person", person_id=person_id)
    return forms.redirect_to_endpoint(".show_receipt", person_id=person_id)


@pages.get("/erasures")
@allow_viewer_role
def list_receipts() -> str:
    """Render one page of the site's erasures, newest first."""
    page = paginate_items(list(reversed(_index_journal_entries().values())))
    return render_template("erasures.html", page=page, get_status=get_erasure_status)


@pages.get("/erasures/<person_id>")
@allow_viewer_role
def show_receipt(person_id: str) -> str:
    """Render the receipt of the erasure of `person_id`."""
    return _render_receipt("erasure_report.html", person_id)


@pages.get("/erasures/<person_id>/status")
@allow_viewer_role
@mark_polled_view
def show_receipt_status(person_id: str) -> str:
    """Render the fragment with the current state of the erasure of `person_id`."""
    return _render_receipt("_erasure_status.html", person_id)


def has_receipt(person_id: str) -> bool:
    """Return whether the erasure of `person_id` is recorded or in progress."""
    return g.console.erasures.is_running(person_id) or person_id in get_site_snapshot().erasures


def _render_receipt(template_name: str, person_id: str) -> str:
    if not has_receipt(person_id):
        abort(404, "There is no such erasure receipt.")
    return render_template(
        template_name,
        person_id=person_id,
        status=get_erasure_status(person_id),
        journal_entry=_index_journal_entries().get(person_id),
    )


def get_erasure_status(person_id: str) -> ErasureStatus:
    """Return the erasure status of `person_id`. Requires `has_receipt(person_id)`."""
    status: ErasureStatus = g.console.erasures.get_status(g.db, get_site_snapshot(), person_id)
    return status


def _index_journal_entries() -> dict[str, JournalEntry]:
    """Return the first "erase" journal entry by person id, oldest first."""
    entries: dict[str, JournalEntry] = {}
    for entry in g.site.read_journal_by_action("erase"):
        entries.setdefault(entry.person, entry)
    return entries
