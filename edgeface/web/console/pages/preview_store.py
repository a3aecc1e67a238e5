"""In-memory store of change previews by id, so that a page confirms the preview it displays."""

import secrets
import threading
import time
from typing import NamedTuple

from flask import abort, current_app, g

PREVIEW_LIFETIME_SECONDS = 3600.0
MAX_PREVIEWS = 24  # total for all sessions; a preview may contain an uploaded spreadsheet
_lock = threading.Lock()


class _StoredPreview(NamedTuple):
    value: object
    session_token: str
    expiry_time: float  # monotonic seconds


def store_preview(value: object) -> str:
    """Store `value` for the request's login session, and return its id.

    Above `MAX_PREVIEWS`, the oldest preview of the session with the most previews is evicted.
    """
    preview_id, expiry_time = secrets.token_hex(12), time.monotonic() + PREVIEW_LIFETIME_SECONDS
    with _lock:
        previews = _get_unexpired_previews()
        previews[preview_id] = _StoredPreview(value, g.login.form_token, expiry_time)
        if len(previews) > MAX_PREVIEWS:
            tokens = [preview.session_token for preview in previews.values()]
            del previews[max(previews, key=lambda key: tokens.count(previews[key].session_token))]
    return preview_id


def get_preview_or_404[Value](preview_id: str, value_type: type[Value]) -> Value:
    """Return the `value_type` that the request's login session stored as `preview_id`."""
    with _lock:
        preview = _get_unexpired_previews().get(preview_id)
    is_own_preview = preview and preview.session_token == g.login.form_token
    if not (preview and is_own_preview and isinstance(preview.value, value_type)):
        abort(404, "This preview has expired, or was already saved or cancelled.")
    return preview.value


def delete_preview(preview_id: str) -> None:
    """Delete the preview `preview_id`, if it exists."""
    with _lock:
        _get_unexpired_previews().pop(preview_id, None)


def _get_unexpired_previews() -> dict[str, _StoredPreview]:
    stored_previews: dict[str, _StoredPreview] = current_app.extensions.get("previews", {})
    previews = current_app.extensions["previews"] = {
        key: preview
        for key, preview in stored_previews.items()
        if preview.expiry_time > time.monotonic()
    }
    return previews
