"""Shows the access diff of a change that is saved without a review, on the next page."""

from collections.abc import Callable

from flask import g, url_for

from edgeface.access.access_diff import AccessListDiff
from edgeface.site.access_evaluation import record_change
from edgeface.storage.site.database import Site
from edgeface.web.common import forms


def save_person_change(person_id: str, apply_change: Callable[[Site], object]) -> None:
    """Call `apply_change(g.site)`, and show its diff on the page of `person_id`."""
    show_person_diff(person_id, record_change(g.site, apply_change)[1])


def show_person_diff(person_id: str, diff: AccessListDiff) -> None:
    """Show `diff` on the page of `person_id`, until another page loads."""
    forms.set_redirect_result(url_for("people.show_person", person_id=person_id), saved_diff=diff)
