"""Self-enrolment views for invitees, authenticated by the invitation secret instead of a login."""

from flask import Blueprint, Response, abort, g, render_template, request, url_for
from flask.typing import ResponseReturnValue

from edgeface.common.errors import EdgefaceError, InvalidValueError
from edgeface.site import people
from edgeface.storage.console import invitations
from edgeface.storage.console.invitations import Invitation
from edgeface.web.common import forms
from edgeface.web.common.message_formatting import format_error
from edgeface.web.common.request_security import MAX_FORM_BYTES, limit_body_size
from edgeface.web.console import photos

_COOKIE_NAME = "edgeface-invitation"
_INVALID_LINK_MESSAGE = (
    "This link has been used or has expired. Ask whoever invited you for a new one."
)

pages = Blueprint("join", __name__, url_prefix="/join/<secret>")


@pages.get("")
def show_invitation(secret: str) -> str:
    """Render the current step of the invitation for `secret`, or its result."""
    browser_secret = request.cookies.get(_COOKIE_NAME, "")
    if result := invitations.find_result_by_secret(g.db, secret, browser_secret):
        return render_template("join.html", state=result)
    return _render_invitation_page(secret)


@pages.post("/agree")
def record_consent(secret: str) -> ResponseReturnValue:
    """Record consent for the invitation of `secret`, and bind it to this browser with a cookie."""
    invitation = _get_invitation_or_404(secret, "open")
    try:
        if not forms.get_text_field("agreed"):
            raise InvalidValueError(
                "consent is required to store your name and photos; select the consent checkbox "
                "(field `agreed` is empty)",
                field="agreed",
            )
        name = invitation.name or people.validate_person_name(forms.get_text_field("name"))
        browser_token = invitations.record_consent(g.db, invitation, name)
    except EdgefaceError as error:
        return _render_invitation_page(secret, format_error(error)), 400
    response = forms.redirect_to_endpoint(".show_invitation", secret=secret)
    response.set_cookie(
        _COOKIE_NAME,
        browser_token,
        max_age=invitations.MAX_LINK_DAYS * invitations.SECONDS_PER_DAY,
        path=url_for(".show_invitation", secret=secret),
        secure=g.console.address.is_secure,
        httponly=True,
        samesite="Lax",  # invitees open the link from chat or email, which is cross-site
    )
    return response


@pages.post("/photos")
@limit_body_size(photos.MAX_UPLOAD_BYTES + MAX_FORM_BYTES)
def upload_photo(secret: str) -> ResponseReturnValue:
    """Validate and store a photo for the invitation of `secret`.

    Return the result and the updated photo list as JSON.
    """
    invitation, is_stored, message = (
        _get_invitation_or_404(secret, "agreed"),
        True,
        "That one is good.",
    )
    try:
        g.console.photo_validator.store_upload(g.db, invitation, request.files["photo"].stream)
    except EdgefaceError as error:
        is_stored, message = False, format_error(error)
    photo_numbers = invitations.list_photo_numbers(g.db, invitation.id)
    photos_html = render_template(
        "_uploaded_photos.html", secret=secret, photo_numbers=photo_numbers
    )
    return {"kept": is_stored, "verdict": message, "photos": photos_html}


@pages.get("/photos/<int:number>.jpg")
def get_photo(secret: str, number: int) -> Response:
    """Return the invitee's unsubmitted photo `number` as a JPEG."""
    jpeg = invitations.read_photos(g.db, _get_invitation_or_404(secret, "agreed").id).get(
        number
    ) or abort(404)
    return Response(jpeg, mimetype="image/jpeg")


@pages.post("/photos/<int(max=999999999):number>/remove")
def remove_photo(secret: str, number: int) -> ResponseReturnValue:
    """Remove the invitee's unsubmitted photo `number`."""
    invitations.remove_photo(g.db, _get_invitation_or_404(secret, "agreed"), number)
    return forms.redirect_to_endpoint(".show_invitation", secret=secret)


@pages.post("/send")
def submit_photos(secret: str) -> ResponseReturnValue:
    """Submit the photos of the invitation identified by `secret` for approval."""
    try:
        invitations.submit_invitation(g.db, _get_invitation_or_404(secret, "agreed"))
    except EdgefaceError as error:
        return _render_invitation_page(secret, format_error(error)), 400
    return forms.redirect_to_endpoint(".show_invitation", secret=secret)


@pages.post("/withdraw")
def withdraw_consent(secret: str) -> ResponseReturnValue:
    """Delete the invitation for `secret`, with its name and photos."""
    invitations.delete_invitation(
        g.db, _get_invitation_or_404(secret, "agreed").id, "withdrawn", "the invited person"
    )
    return forms.redirect_to_endpoint(".show_invitation", secret=secret)


def _get_invitation_or_404(secret: str, required_state: str | None = None) -> Invitation:
    invitation = invitations.find_invitation_by_secret(
        g.db, secret, request.cookies.get(_COOKIE_NAME, "")
    )
    if invitation is None or required_state not in (None, invitation.state):
        abort(404, _INVALID_LINK_MESSAGE)
    return invitation


def _render_invitation_page(secret: str, error_message: str | None = None) -> str:
    invitation = _get_invitation_or_404(secret)
    if invitation.state != "open":
        g.console.worker.request_model_preload()
    return render_template(
        "join.html",
        state=invitation.state,
        invitation=invitation,
        secret=secret,
        photo_numbers=invitations.list_photo_numbers(g.db, invitation.id),
        error_message=error_message,
        invitation_limits=invitations,
        max_bytes=photos.MAX_UPLOAD_BYTES,
    )
