"""Login sessions, and rate limiting of login attempts."""

import math
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

IDLE_TIMEOUT_SECONDS = 3600.0
MAX_SESSION_SECONDS = 12 * 3600.0
BURST_ATTEMPTS_PER_ADDRESS = 5  # after the burst, one login attempt per minute
BURST_ATTEMPTS_GLOBAL = 20  # all addresses; after the burst, one attempt per 10 seconds
_MAX_SESSIONS_PER_NAME = 32


# Called in a later request, so it must use `flask.g` and not capture a database connection.
type StateCheck = Callable[[], object]


class PageNotice(NamedTuple):
    """A message for the next page. It is removed from the page once `is_current` is false."""

    severity: str  # a CSS class, or empty for a neutral notice
    message: str
    is_current: StateCheck | None = None


class RedirectResult(NamedTuple):
    """Template values, such as a new secret, for the page at `path` while `is_current` is true."""

    path: str
    template_values: dict[str, Any]
    is_current: StateCheck


@dataclass
class LoginSession:
    """The state of one authenticated browser. Times are monotonic seconds."""

    name: str  # empty on a door, which has a password but no user names
    form_token: str
    password_hash: str  # hash at login; a password change invalidates the session
    start_time: float
    last_activity_time: float
    last_live_view_time: float = -math.inf  # time of the last live frame request
    notice: PageNotice | None = None
    # Rejected form input by form action URL, for the next page.
    drafts: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    result: RedirectResult | None = None  # discarded when a page other than `result.path` loads
    state_checks: dict[str, StateCheck] = field(default_factory=dict)  # by id; see expiry.py


class SessionStore:
    """In-memory login sessions by cookie. A restart invalidates all sessions."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sessions_by_cookie: dict[str, LoginSession] = {}

    def create_session(self, name: str, password_hash: str, now: float) -> str:
        """Create a session for `name` and `password_hash` at time `now`, and return its cookie.

        The oldest sessions of `name` above `_MAX_SESSIONS_PER_NAME` are evicted.
        """
        cookie = secrets.token_urlsafe(32)
        with self._lock:
            self._sessions_by_cookie[cookie] = LoginSession(
                name, secrets.token_urlsafe(32), password_hash, now, now
            )
            user_cookies = [
                key for key, session in self._sessions_by_cookie.items() if session.name == name
            ]
            if len(user_cookies) > _MAX_SESSIONS_PER_NAME:
                del self._sessions_by_cookie[user_cookies[0]]
        return cookie

    def find_session(
        self, cookie: str, get_password_hash: Callable[[str], str | None], now: float
    ) -> LoginSession | None:
        """Return the session of `cookie` at the monotonic time `now`.

        Return None if it is unknown or expired, or if `get_password_hash` shows a password change.
        """
        session = self._sessions_by_cookie.get(cookie)
        if session is None or session.password_hash != get_password_hash(session.name):
            return None
        is_expired = (
            now > session.last_activity_time + IDLE_TIMEOUT_SECONDS
            or now > session.start_time + MAX_SESSION_SECONDS
        )
        return None if is_expired else session

    def delete_session(self, cookie: str) -> None:
        """Delete the session of `cookie`, if it exists."""
        with self._lock:
            self._sessions_by_cookie.pop(cookie, None)


class LoginRateLimiter:
    """Limits login attempts per address and globally, by the generic cell rate algorithm (GCRA).

    An attempt is counted before its password is verified, so concurrent requests cannot exceed the
    limit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Theoretical arrival time by client address. The key None is the global limit.
        self._arrival_times: dict[str | None, float] = {}

    def acquire_attempt(self, address: str, now: float) -> float:
        """Count an attempt by `address` and return 0, or the seconds to wait if rate-limited."""
        rates = {address: (60.0, BURST_ATTEMPTS_PER_ADDRESS), None: (10.0, BURST_ATTEMPTS_GLOBAL)}
        with self._lock:
            arrival_times = self._arrival_times = {
                key: arrival_time
                for key, arrival_time in self._arrival_times.items()
                if arrival_time > now
            }
            wait_seconds = max(
                arrival_times.get(key, now) - now - interval_seconds * (burst_size - 1)
                for key, (interval_seconds, burst_size) in rates.items()
            )
            if wait_seconds > 0:
                return wait_seconds
            for key, (interval_seconds, _) in rates.items():
                arrival_times[key] = arrival_times.get(key, now) + interval_seconds
            return 0.0

    def reset_address_limit(self, address: str) -> None:
        """Reset the limit of `address` after a successful login. The global limit is unaffected."""
        with self._lock:
            self._arrival_times.pop(address, None)
