"""Admin views for invitations: creation, photo capture at a door, approval and rejection."""

from flask import Blueprint, Response, abort, g, render_template, request
from flask.typing import ResponseReturnValue

from edgeface.common.errors import UsageError
from edgeface.site import people
from edgeface.site.access_evaluation import record_change
from edgeface.site.enrolment import DUPLICATE_FACE_CONSEQUENCE, DuplicateFaceError
from edgeface.storage.console import invitations
from edgeface.storage.console.invitations import Invitation
from edgeface.web.common import forms
from edgeface.web.console.pages import context
from edgeface.web.console.pages.credential_notices import flash_credential_result
from edgeface.web.console.pages.saved_diff import show_person_diff

pages = Blueprint("enrolment", __name__, url_prefix="/invitations")


@pages.get("")
def list_invitations() -> str:
    """Render the pending invitations, and a newly created link."""
    pending_invitations = invitations.list_invitations(g.db)
    return render_template(
        "invitations.html", invitations=pending_invitations, **forms.get_redirect_result()
    )


@pages.post("")
def create_invitation() -> ResponseReturnValue:
    """Create an invitation, and show its link once."""
    with forms.flash_result():
        name, person_id = _parse_invitee_fields()
        days = request.form.get("days", 7, type=int)
        invitation, secret = invitations.create_invitation(
            g.db, name, days, g.actor, person=person_id
        )
        link = context.build_public_url("join.show_invitation", secret=secret)
        return forms.redirect_with_result(
            ".list_invitations",
            is_current=lambda: _is_invitation_open(invitation.id),
            link=link,
            new_invitation=invitation,
        )
    return forms.redirect_to_referrer()


@pages.post("/at-door")
def begin_door_enrolment() -> ResponseReturnValue:
    """Create an invitation whose photos are captured by a door's camera."""
    context.get_door_or_404(door_id := forms.get_text_field("door"))
    with forms.flash_result():
        if not forms.get_text_field("agreed"):
            raise UsageError(
                "enrolment requires the person's consent; select the consent checkbox "
                "(field `agreed` is empty)"
            )
        name, person_id = _parse_invitee_fields()
        invitation = invitations.create_door_invitation(
            g.db, name, door_id, g.actor, person=person_id
        )
        return forms.redirect_to_endpoint(".review_invitation", invitation_id=invitation.id)
    return forms.redirect_to_referrer()


@pages.get("/<invitation_id>")
def review_invitation(invitation_id: str) -> str:
    """Render the submitted photos and the approval form of `invitation_id`."""
    invitation = _get_invitation_or_404(invitation_id)
    photo_numbers = (
        invitations.list_photo_numbers(g.db, invitation_id) if invitation.state == "sent" else []
    )
    g.console.worker.request_model_preload()
    return render_template(
        "review.html",
        invitation=invitation,
        photo_numbers=photo_numbers,
        matching_member=context.get_site_snapshot().people.get(request.args.get("matches", "")),
        duplicate_face_consequence=DUPLICATE_FACE_CONSEQUENCE,
    )


@pages.post("/<invitation_id>/take")
def capture_photo(invitation_id: str) -> ResponseReturnValue:
    """Capture a frame from the door of `invitation_id`, and store it if it passes validation."""
    invitation = _get_invitation_or_404(invitation_id)
    door = context.get_door_or_404(invitation.door or "")
    with forms.flash_result(
        "Photo accepted. Have them turn their head a little, and take another."
    ):
        g.console.photo_validator.store_frame(
            g.db, invitation, context.get_door_supervisor(door).fetch_live_frame(g.actor)
        )
    return forms.redirect_to_endpoint(".review_invitation", invitation_id=invitation_id)


@pages.get("/<invitation_id>/photos/<int:number>.jpg")
def get_photo(invitation_id: str, number: int) -> Response:
    """Return photo `number` of `invitation_id` as a JPEG."""
    is_submitted = _get_invitation_or_404(invitation_id).state == "sent"
    jpeg = (is_submitted and invitations.read_photos(g.db, invitation_id).get(number)) or abort(404)
    return Response(jpeg, mimetype="image/jpeg")


@pages.post("/<invitation_id>/photos/<int(max=999999999):number>/remove")
def remove_photo(invitation_id: str, number: int) -> ResponseReturnValue:
    """Remove photo `number` from `invitation_id`."""
    with forms.flash_result():
        invitations.remove_photo(g.db, _get_invitation_or_404(invitation_id), number)
    return forms.redirect_to_endpoint(".review_invitation", invitation_id=invitation_id)


@pages.post("/<invitation_id>/approve")
def approve_invitation(invitation_id: str) -> ResponseReturnValue:
    """Approve `invitation_id`, and redirect to the enrolled person."""
    matching_id = None
    with forms.flash_result():
        name, is_member = forms.get_text_field("name"), "is_member" in request.form
        groups = context.parse_checked_names("groups") or None
        try:
            person, diff = record_change(
                g.site,
                lambda _: g.console.approve_invitation(
                    g.db,
                    invitation_id,
                    g.actor,
                    name=name,
                    groups=groups,
                    is_member=is_member,
                    allow_duplicate_face="allow_duplicate_face" in request.form,
                ),
            )
        except DuplicateFaceError as error:
            matching_id = None if error.member.revoked else error.member.id
            raise
        show_person_diff(person.id, diff)
        flash_credential_result("Approved.", person.id, "face")
        return forms.redirect_to_endpoint("people.show_person", person_id=person.id)
    return (
        forms.redirect_to_endpoint(
            ".review_invitation", invitation_id=invitation_id, matches=matching_id
        )
        if invitations.find_invitation(g.db, invitation_id)
        else forms.redirect_to_endpoint(".list_invitations")
    )


@pages.post("/<invitation_id>/refuse")
def reject_invitation(invitation_id: str) -> ResponseReturnValue:
    """Reject or cancel `invitation_id`, and delete its photos."""
    with forms.flash_result("Deleted, with any photos. The link no longer works."):
        g.console.reject_invitation(g.db, invitation_id, g.actor)
    return forms.redirect_to_endpoint(".list_invitations")


def _parse_invitee_fields() -> tuple[str, str | None]:
    """Return (name, person id) from the form. The id is None unless the invitee is a member."""
    if forms.get_text_field("person"):
        person = context.get_person_or_404(forms.get_text_field("person"))
        return person.name, person.id
    name = forms.get_text_field("name")
    return name and people.validate_person_name(name), None


def _is_invitation_open(invitation_id: str) -> bool:
    invitation = invitations.find_invitation(g.db, invitation_id)
    return invitation is not None and invitation.state == "open"


def _get_invitation_or_404(invitation_id: str) -> Invitation:
    invitation = invitations.find_invitation(g.db, invitation_id)
    return invitation or abort(404, "That invitation is unknown, closed or expired.")
