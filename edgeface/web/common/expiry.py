"""Removes a notice or a one-time secret from an open page once its state has changed.

page.js polls each element's `data-expires` URL, and removes the element on a 404 response.
"""

import secrets

from flask import g, url_for

from edgeface.web.common.login_sessions import StateCheck
from edgeface.web.common.request_security import mark_polled_view

EXPIRY_ENDPOINT = "check_expiry"
_MAX_CHECKS_PER_SESSION = 32


def register_expiry_check(is_current: StateCheck) -> str:
    """Store `is_current` in the session, and return the URL that evaluates it."""
    check_id = secrets.token_hex(8)
    recent_checks = list(g.login.state_checks.items())[1 - _MAX_CHECKS_PER_SESSION :]
    g.login.state_checks = dict(recent_checks) | {check_id: is_current}
    return url_for(EXPIRY_ENDPOINT, check_id=check_id)


@mark_polled_view
def check_expiry(check_id: str) -> tuple[str, int]:
    """Return 200 while the check `check_id` is true, and otherwise 404."""
    is_current = g.login.state_checks.get(check_id)
    return "", 200 if is_current and is_current() else 404
