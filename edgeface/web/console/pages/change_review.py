"""The confirmation step of a change: previews the access diff, then saves or cancels it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from flask import Blueprint, g, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response
from werkzeug.utils import redirect

from edgeface.access.access_diff import AccessListDiff
from edgeface.site.previewed_change import PreviewedChange, SiteChangedError, compute_preview
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import SiteSnapshot
from edgeface.web.common import forms
from edgeface.web.common.request_security import get_referrer_path
from edgeface.web.console.pages import access_diff_table, preview_store
from edgeface.web.console.pages.context import get_site_snapshot
from edgeface.web.console.pages.sync_notices import flash_sync_result

SITE_CHANGED_MESSAGE = "The site changed meanwhile. Check this updated preview, and confirm again."

pages = Blueprint("change_review", __name__, url_prefix="/changes")
pages.add_app_template_global(access_diff_table.build_access_diff_table)


@dataclass(frozen=True)
class ChangeReview:
    """A change that awaits confirmation. The fields are the parameters of `start_review`."""

    title: str
    preview: PreviewedChange[AccessListDiff]
    return_url: str
    confirm_label: str
    success_message: str
    summary: Mapping[str, str]
    is_applicable: Callable[[SiteSnapshot], bool]
    form_url: str
    # The form input to restore on cancellation, by action URL.
    drafts: dict[str, dict[str, list[str]]]


def start_review(
    title: str,
    apply_change: Callable[[Site], AccessListDiff],
    return_url: str,
    *,
    confirm_label: str = "Save",
    success_message: str = "Saved.",
    summary: Mapping[str, str] | None = None,
    draft_fields: Iterable[str] = (),
    is_applicable: Callable[[SiteSnapshot], bool] = lambda _: True,
) -> Response:
    """Preview `apply_change`, and redirect to its review page. Its exceptions propagate.

    `apply_change` runs again in a later request, so it must not read `request`. Saving redirects to
    `return_url`. Cancelling redirects to the submitted form, and restores its `draft_fields`.
    `summary` maps labels to the settings displayed above the diff. After a concurrent site change,
    the preview is recomputed only if `is_applicable` returns true, to prevent a lost update.
    """
    draft = {name: request.form.getlist(name) for name in draft_fields}
    return _redirect_to_review(
        ChangeReview(
            title,
            compute_preview(g.site, get_site_snapshot(), apply_change),
            return_url,
            confirm_label,
            success_message,
            summary or {},
            is_applicable,
            get_referrer_path(),
            {request.script_root + request.path: draft} if draft else {},
        )
    )


@pages.get("/<review_id>")
def show_review(review_id: str) -> ResponseReturnValue:
    """Render the diff of the review `review_id`."""
    review = preview_store.get_preview_or_404(review_id, ChangeReview)
    if not review.preview.is_current(get_site_snapshot()):
        return _restart_review(review)
    return render_template("change_review.html", review=review, review_id=review_id)


@pages.post("/<review_id>/confirm")
def confirm_review(review_id: str) -> ResponseReturnValue:
    """Save the change of the review `review_id`, or preview it again if the site has changed."""
    review = preview_store.get_preview_or_404(review_id, ChangeReview)
    with forms.flash_result():
        try:
            review.preview.commit(g.site)
        except SiteChangedError:
            return _restart_review(review)
        preview_store.delete_preview(review_id)
        flash_sync_result(review.success_message)
        return redirect(review.return_url, 303)
    return _redirect_to_form(review)


@pages.post("/<review_id>/cancel")
def cancel_review(review_id: str) -> ResponseReturnValue:
    """Discard the review `review_id`, and return to its form."""
    review = preview_store.get_preview_or_404(review_id, ChangeReview)
    preview_store.delete_preview(review_id)
    return _redirect_to_form(review)


def _restart_review(review: ChangeReview) -> Response:
    """Recompute the preview of `review` under a new id, so that a stale page cannot confirm it."""
    if not review.is_applicable(snapshot := g.site.read_snapshot()):
        message = "This was changed elsewhere meanwhile, so nothing was saved. Check it again."
        forms.flash_notice(message, "warning")
        return _redirect_to_form(review)
    with forms.flash_result():
        preview = compute_preview(g.site, snapshot, review.preview.apply_change)
        forms.flash_notice(SITE_CHANGED_MESSAGE, "warning")
        return _redirect_to_review(replace(review, preview=preview))
    return redirect(review.return_url, 303)


def _redirect_to_review(review: ChangeReview) -> Response:
    review_id = preview_store.store_preview(review)
    return redirect(url_for("change_review.show_review", review_id=review_id), 303)


def _redirect_to_form(review: ChangeReview) -> Response:
    g.login.drafts = review.drafts
    return redirect(review.form_url, 303)
