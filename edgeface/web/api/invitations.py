"""Operations on invitations."""

from datetime import datetime
from typing import Annotated

import msgspec
from flask import g
from msgspec import Meta

from edgeface.access.access_list import MAX_NAME_LENGTH
from edgeface.site import people
from edgeface.storage.console import invitations
from edgeface.storage.site.records import NameSelection
from edgeface.web.api.people import PersonView, to_person_view
from edgeface.web.api.routing import BinaryBody, RequestSchema, register_operation, to_utc_datetime
from edgeface.web.console.pages import context

_OptionalName = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]


class NewInvitation(RequestSchema, frozen=True):
    """A request for an invitation link.

    `person` is the id of an existing member who is to add photos. If `name` is empty, the invitee
    enters it.
    """

    name: _OptionalName = ""
    person: str | None = None
    days: Annotated[int, Meta(ge=1, le=invitations.MAX_LINK_DAYS)] = 7


class Approval(RequestSchema, frozen=True):
    """An approval. `is_member` confirms that the photos show the existing member of this name."""

    name: _OptionalName = ""
    groups: NameSelection | None = None
    is_member: bool = False


class InvitationView(msgspec.Struct):
    """An invitation.

    `link` is returned only on creation; `photos` lists submitted photo numbers.
    """

    id: str
    name: str
    person: str | None
    state: invitations.InvitationState
    expires: datetime
    photos: list[int]
    link: str | None


@register_operation("GET", "/invitations", "invitations")
def list_invitations() -> list[InvitationView]:
    """List the pending invitations"""
    return [_to_invitation_view(invitation) for invitation in invitations.list_invitations(g.db)]


@register_operation("POST", "/invitations", "invitations", status=201)
def invite(body: NewInvitation) -> InvitationView:
    """Create a single-use self-enrolment link that is valid for `days` days"""
    member = (
        None if body.person is None else people.find_person(g.site.read_snapshot(), body.person)
    )
    name, person_id = (
        (member.name, member.id)
        if member
        else (body.name.strip() and people.validate_person_name(body.name), None)
    )
    invitation, secret = invitations.create_invitation(
        g.db, name, body.days, g.actor, person=person_id
    )
    return _to_invitation_view(
        invitation, context.build_public_url("join.show_invitation", secret=secret)
    )


@register_operation("GET", "/invitations/<invitation>/photos/<int:photo>", "invitations")
def get_photo(invitation: str, photo: int) -> Annotated[bytes, BinaryBody("image/jpeg")]:
    """Fetch the submitted photo number `photo` of `invitation`"""
    if photo not in _to_invitation_view(_require_invitation(invitation)).photos:
        raise people.NotFoundError(
            f"invitation {invitation[:40]!r} has no submitted photo with number {photo}"
        )
    return invitations.read_photos(g.db, invitation)[photo]


@register_operation("POST", "/invitations/<invitation>/approve", "invitations")
def approve(invitation: str, body: Approval) -> PersonView:
    """Approve `invitation`: enrol the invitee, and grant them access"""
    options = msgspec.structs.asdict(body)
    return to_person_view(
        g.console.approve_invitation(g.db, _require_invitation(invitation).id, g.actor, **options)
    )


@register_operation("DELETE", "/invitations/<invitation>", "invitations", status=204)
def refuse(invitation: str) -> None:
    """Reject or cancel `invitation`, and delete its photos"""
    g.console.reject_invitation(g.db, _require_invitation(invitation).id, g.actor)


def _require_invitation(invitation_id: str) -> invitations.Invitation:
    if invitation := invitations.find_invitation(g.db, invitation_id):
        return invitation
    raise people.NotFoundError(f"invitation {invitation_id[:40]!r} is unknown, closed or expired")


def _to_invitation_view(
    invitation: invitations.Invitation, link: str | None = None
) -> InvitationView:
    invitation_id, state = invitation.id, invitation.state
    photo_numbers = invitations.list_photo_numbers(g.db, invitation_id) if state == "sent" else []
    expires = to_utc_datetime(invitation.expires)
    return InvitationView(
        invitation_id, invitation.name, invitation.person, state, expires, photo_numbers, link
    )
