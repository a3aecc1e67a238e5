"""Preserves a submitted PIN, encrypted, in the draft of a rejected form.

Pages never contain a plaintext PIN, so resubmitting the form would otherwise discard the new PIN.
"""

from cryptography.fernet import Fernet, InvalidToken
from flask import g, request

from edgeface.common.errors import UsageError
from edgeface.web.common import forms
from edgeface.web.common.login_sessions import MAX_SESSION_SECONDS

_DRAFT_FIELD = "pin_draft"
_CIPHER = Fernet(Fernet.generate_key())  # the key is per process, as login sessions are


def get_submitted_pin() -> str | None:
    """Return the PIN in the field `pin`, or else the decrypted `_DRAFT_FIELD`, or None."""
    if pin := forms.get_text_field("pin"):
        return pin
    if not (token := forms.get_text_field(_DRAFT_FIELD)):
        return None
    try:
        return _CIPHER.decrypt(token.encode(), int(MAX_SESSION_SECONDS)).decode()
    except InvalidToken:
        raise UsageError(
            f"the new PIN has expired; enter it again (field `{_DRAFT_FIELD}` is invalid)"
        ) from None


def add_pin_to_draft() -> None:
    """Add the submitted PIN, if any, to the draft that `forms.flash_result` saved for this form."""
    pin = forms.get_text_field("pin")
    token = _CIPHER.encrypt(pin.encode()).decode() if pin else forms.get_text_field(_DRAFT_FIELD)
    if token:
        g.login.drafts.setdefault(request.script_root + request.path, {})[_DRAFT_FIELD] = [token]
