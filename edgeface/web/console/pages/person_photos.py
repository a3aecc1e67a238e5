"""Views to show and remove a person's photos."""

from flask import Blueprint, Response, abort, g, request
from flask.typing import ResponseReturnValue

from edgeface.common.errors import EdgefaceError
from edgeface.site import person_photos
from edgeface.storage.site.records import PersonRecord
from edgeface.web.common import forms
from edgeface.web.console import photos
from edgeface.web.console.pages.context import allow_viewer_role, get_person_or_404
from edgeface.web.console.pages.saved_diff import save_person_change

_THUMBNAIL_SIDE_PIXELS = 256

pages = Blueprint("photos", __name__, url_prefix="/people/<person_id>/photos")


@pages.app_template_global()
def list_photo_ids(person: PersonRecord) -> list[str]:
    """Return the ids of the photos of `person`."""
    return list(person_photos.list_photos(g.site, person))


@pages.get("/<photo_id>.jpg")
@allow_viewer_role
def get_photo(person_id: str, photo_id: str) -> Response:
    """Return a thumbnail of `photo_id`, or a larger JPEG with the parameter `large`."""
    side = photos.MAX_STORED_SIDE_PIXELS if "large" in request.args else _THUMBNAIL_SIDE_PIXELS
    try:
        path = person_photos.find_photo(g.site, get_person_or_404(person_id), photo_id)
        return Response(photos.encode_resized_photo(path, side), mimetype="image/jpeg")
    except EdgefaceError:
        abort(404, "This photo was removed, or cannot be read.")


@pages.post("/<photo_id>/remove")
def remove_photo(person_id: str, photo_id: str) -> ResponseReturnValue:
    """Delete `photo_id` from the photos of `person_id`."""
    get_person_or_404(person_id)
    with forms.flash_result():
        save_person_change(
            person_id, lambda _: g.console.remove_photo(person_id, photo_id, g.actor)
        )
        forms.flash_notice("The photo is removed. The doors are being updated.", "")
    return forms.redirect_to_endpoint("people.show_person", person_id=person_id)
