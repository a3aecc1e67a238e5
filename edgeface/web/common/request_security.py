"""Checks on every request: Host header, origin, login session and CSRF token."""

import hmac
import ipaddress
import math
import re
import socket
import time
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Protocol
from urllib.parse import urlsplit

from flask import Flask, abort, current_app, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from edgeface.access.passcodes import PASSWORD_ROUNDS, hash_passcode, verify_passcode
from edgeface.web.common.login_sessions import LoginRateLimiter, PageNotice, SessionStore

MAX_FORM_BYTES = 16 * 1024
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self'; style-src 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SESSION_EXPIRED_MESSAGE = "Your session had expired, so the request was not saved or executed."


class LoginEvent(Enum):
    """A login result, with the action and the reason that the audit log stores for it."""

    ACCEPTED = "login", "logged in to the web page"
    REJECTED = "login", "rejected: wrong password"
    ENDED = "logout", "logged out of the web page"

    def __init__(self, action: str, reason: str) -> None:
        self.action, self.reason = action, reason


class AccountProvider(Protocol):
    """The accounts that can log in."""

    def get_login_fields(self) -> tuple[str, ...]:
        """Return the field names of the login form, or an empty tuple if no account exists."""

    def get_password_hash(self, name: str) -> str | None:
        """Return the password hash of the account `name`, or None if it does not exist."""

    def record_auth_event(self, name: str, event: LoginEvent) -> None:
        """Write `event` for the account `name` to the audit log."""


def mark_polled_view[View: Callable[..., object]](view: View) -> View:
    """Mark `view` as polled by page.js, so its requests do not reset the idle timeout."""
    view.__dict__["is_polled"] = True
    return view


def limit_body_size[View: Callable[..., object]](max_bytes: int) -> Callable[[View], View]:
    """Return a decorator that limits a view's body to `max_bytes`, not `MAX_FORM_BYTES`."""

    def decorate_function(view: View) -> View:
        view.__dict__["max_bytes"] = max_bytes
        return view

    return decorate_function


def is_safe_method() -> bool:
    """Return whether the request's HTTP method is safe (read-only), as in RFC 9110."""
    return request.method in ("GET", "HEAD", "OPTIONS")


def get_referrer_path() -> str:
    """Return the local path of the Referer header, or the root path if it is missing or unsafe."""
    return _sanitize_redirect_path(re.sub("^https?://[^/]*", "", request.referrer or ""))


class SecurityMiddleware:
    """Rejects requests that fail a check, serves /login and /logout, and sets `g.login`."""

    def __init__(
        self,
        app: Flask,
        accounts: AccountProvider,
        *,
        cookie_name: str,
        is_secure: bool,
        hostnames: Iterable[str],
        unknown_host_hint: str,
        public_url: str | None = None,
        login_exempt_prefixes: tuple[str, ...] = (),
    ) -> None:
        """Install the Host, origin, login session and CSRF checks on `app`.

        A view whose path starts with one of `login_exempt_prefixes` must authenticate its own
        requests. `unknown_host_hint` is appended to the 421 response.
        """
        self._accounts = accounts
        self._is_secure = is_secure
        self._cookie_prefix = f"__Host-{cookie_name}" if is_secure else cookie_name
        self._public_host = urlsplit(public_url).netloc.lower() if public_url else None
        machine_name = socket.gethostname().partition(".")[0]
        allowed_hostnames = (
            "localhost",
            f"{machine_name}.local",
            urlsplit(public_url or "").hostname,
            *hostnames,
        )
        self._hostnames = {name.lower() for name in allowed_hostnames if name}
        self._unknown_host_hint = unknown_host_hint
        self._login_exempt_prefixes = login_exempt_prefixes
        self._sessions = SessionStore()
        self._rate_limiter = LoginRateLimiter()
        app.before_request(self._check_request)
        app.after_request(_add_security_headers)
        app.add_url_rule("/login", "login", self._handle_login, methods=["GET", "POST"])
        app.add_url_rule("/logout", "logout", self._handle_logout, methods=["POST"])

    def begin_session(self, name: str, next_path: str, notice: PageNotice | None) -> Response:
        """Create a session for the already authenticated `name`, and redirect to `next_path`."""
        self._accounts.record_auth_event(name, LoginEvent.ACCEPTED)
        now = time.monotonic()
        cookie = self._sessions.create_session(
            name, self._accounts.get_password_hash(name) or "", now
        )
        if session := self._sessions.find_session(cookie, self._accounts.get_password_hash, now):
            session.notice = notice
        response = redirect(_sanitize_redirect_path(next_path), 303)
        response.set_cookie(
            self._get_cookie_name(),
            cookie,
            secure=self._is_secure,
            httponly=True,
            samesite="Strict",
        )
        return response

    def _check_request(self) -> ResponseReturnValue | None:
        if not self._is_allowed_host(_parse_host_header()[0]):
            abort(421, f"The Host header is not an allowed host name. {self._unknown_host_hint}")
        if not is_safe_method() and not self._is_same_origin():
            abort(403, "Cross-origin request rejected.")
        view = current_app.view_functions.get(request.endpoint or "")
        request.max_content_length = getattr(view, "max_bytes", MAX_FORM_BYTES)
        if request.endpoint == "static" or request.path.startswith(self._login_exempt_prefixes):
            return None
        now, cookie = time.monotonic(), request.cookies.get(self._get_cookie_name(), "")
        session = g.login = self._sessions.find_session(
            cookie, self._accounts.get_password_hash, now
        )
        if request.endpoint == "login":
            return None
        is_polled = getattr(view, "is_polled", False)
        if session is None:
            return abort(401) if is_polled else redirect(_build_login_url(), 303)
        if not is_safe_method():
            token = request.form.get("token", "").encode(errors="replace")
            if not hmac.compare_digest(token, session.form_token.encode()):
                abort(403, "This form is out of date, so nothing was changed. Go back and retry.")
        if not is_polled:
            session.last_activity_time = now
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Accept `host` if it is configured or an IP address: DNS rebinding requires a hostname."""
        try:
            ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return host.lower().removesuffix(".") in self._hostnames
        return True

    def _is_same_origin(self) -> bool:
        """Return whether `Origin` is allowed or absent. Browsers send the header on every POST."""
        origin = request.headers.get("Origin")
        allowed_hosts = (request.host.lower(), self._public_host)
        return origin is None or origin.lower().partition("://")[2] in allowed_hosts

    def _get_cookie_name(self) -> str:
        """Return a cookie name that includes the port.

        Browsers share cookies between ports, and ssh may forward several doors to one host.
        """
        return f"{self._cookie_prefix}-{_parse_host_header()[1]}"

    def _handle_login(self) -> ResponseReturnValue:
        fields, address = self._accounts.get_login_fields(), request.remote_addr or ""
        expiry_message = _SESSION_EXPIRED_MESSAGE if "unsaved" in request.args else None
        if request.method != "POST" or not fields:
            return render_template("login.html", fields=fields, error_message=expiry_message)
        if wait_seconds := math.ceil(self._rate_limiter.acquire_attempt(address, time.monotonic())):
            error_message = f"Too many login attempts. Wait {wait_seconds} seconds."
            page = render_template("login.html", fields=fields, error_message=error_message)
            return page, 429, {"Retry-After": str(wait_seconds)}
        name = request.form.get("name", "") if "name" in fields else ""
        if not _verify_password(
            request.form.get("password", ""), self._accounts.get_password_hash(name)
        ):
            self._accounts.record_auth_event(name, LoginEvent.REJECTED)
            error_message = f"Wrong {' or '.join(fields)}."
            return render_template("login.html", fields=fields, error_message=error_message), 403
        self._rate_limiter.reset_address_limit(address)
        notice = (
            PageNotice("error", f"{expiry_message} Submit it again.") if expiry_message else None
        )
        return self.begin_session(name, request.args.get("next", ""), notice)

    def _handle_logout(self) -> ResponseReturnValue:
        self._sessions.delete_session(request.cookies[self._get_cookie_name()])
        self._accounts.record_auth_event(g.login.name, LoginEvent.ENDED)
        return redirect(url_for("login"), 303)


def _verify_password(password: str, password_hash: str | None) -> bool:
    if password_hash is None:
        # Hash for unknown accounts too, to prevent user enumeration by response timing.
        hash_passcode(password, bytes(16), PASSWORD_ROUNDS)
        return False
    return verify_passcode(password, password_hash)


def _build_login_url() -> str:
    if request.endpoint == "logout" or (is_safe_method() and request.path == "/"):
        return url_for("login")
    if is_safe_method():
        query = request.query_string.decode(errors="replace")
        return url_for("login", next=f"{request.script_root}{request.path}?{query}".rstrip("?"))
    return url_for("login", next=get_referrer_path(), unsaved=1)


def _sanitize_redirect_path(path: str) -> str:
    """Return `path`, or the root path if a browser could resolve it to another origin."""
    return path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else f"{request.script_root}/"


def _parse_host_header() -> tuple[str, str]:
    host, colon, port = request.host.rpartition(":")
    return (host, port) if colon and port.isdecimal() else (request.host, "0")


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.endpoint == "static" else "no-store"
    return response
