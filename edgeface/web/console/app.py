"""The Flask application factory of the console."""

from pathlib import Path

from flask import Flask, Response, abort, g, request

from edgeface.storage.console import admins, events
from edgeface.storage.console.database import NAME_SETTING
from edgeface.web import api
from edgeface.web.common.base_app import create_base_app
from edgeface.web.common.expiry import EXPIRY_ENDPOINT
from edgeface.web.common.request_security import LoginEvent, SecurityMiddleware, is_safe_method
from edgeface.web.console.admin_console import AdminConsole
from edgeface.web.console.pages import (
    accounts,
    bulk_actions,
    change_review,
    context,
    deliveries,
    door_access,
    door_settings,
    doors,
    enrolment,
    erasures,
    event_assignment,
    event_log,
    groups,
    history,
    holidays,
    people,
    person_cards,
    person_photos,
    roster,
    schedule_grid,
    self_enrolment,
)

# These views authenticate by invitation secret, password link secret or API token.
_LOGIN_EXEMPT_PREFIXES = ("/join/", "/welcome/", "/api/")
_PAGE_MODULES = (
    accounts,
    change_review,
    holidays,
    schedule_grid,
    bulk_actions,
    deliveries,
    door_access,
    door_settings,
    doors,
    enrolment,
    erasures,
    groups,
    self_enrolment,
    event_log,
    event_assignment,
    history,
    people,
    person_cards,
    person_photos,
    roster,
)


class _AdminAccountProvider:
    """The admin accounts in the console database."""

    def get_login_fields(self) -> tuple[str, ...]:
        return ("name", "password") if admins.has_admin(g.db) else ()

    def get_password_hash(self, name: str) -> str | None:
        return admin.password_hash if (admin := admins.find_admin(g.db, name)) else None

    def record_auth_event(self, name: str, event: LoginEvent) -> None:
        # An unknown `name` is not logged: it may be a password entered in the name field.
        actor = admins.format_admin_actor(
            admin.name if (admin := admins.find_admin(g.db, name)) else "unknown"
        )
        events.record_console_event(
            g.db, event.action, f"{event.reason}, from {request.remote_addr}", actor
        )


def create_app(console: AdminConsole) -> Flask:
    """Create the Flask app that serves `console`.

    Every view gets `g.console` and `g.db`. Authenticated views also get `g.actor` and `g.site`.
    """
    app = create_base_app(Path(__file__).with_name("templates"), **context.TEMPLATE_GLOBALS)

    @app.before_request
    def set_request_globals() -> None:
        g.console = console
        if request.endpoint != "static":
            g.db = console.open_database()
            g.site_name = g.db.get_setting(NAME_SETTING)

    app.extensions["security_middleware"] = SecurityMiddleware(
        app,
        _AdminAccountProvider(),
        cookie_name="edgeface-console",
        is_secure=console.address.is_secure,
        hostnames=(console.address.listen,),
        unknown_host_hint="Start the console with --url set to the URL that you use.",
        public_url=console.address.url,
        login_exempt_prefixes=_LOGIN_EXEMPT_PREFIXES,
    )
    app.before_request(_enforce_role)

    @app.context_processor
    def get_site_name_context() -> dict[str, str]:
        return {"site_name": g.get("site_name") or "edgeface"}

    @app.after_request
    def wake_worker_after_write(response: Response) -> Response:
        if not is_safe_method() and response.status_code < 400:
            console.wake_worker()
        return response

    @app.teardown_request
    def close_database(_: BaseException | None) -> None:
        if db := g.pop("db", None):
            db.close()

    for module in _PAGE_MODULES:
        app.register_blueprint(module.pages)
    app.register_blueprint(api.blueprint)
    return app


def _enforce_role() -> None:
    """Enforce `admin.role` for every view. The viewer role is denied by default."""
    if not g.get("login"):
        return
    admin = admins.find_admin(g.db, g.login.name) or abort(401)
    g.is_read_only, g.actor = admin.role != "admin", admins.format_admin_actor(admin.name)
    g.admin, g.site = admin, g.console.site.copy_with_actor(g.actor)
    is_open_to_all_roles = request.endpoint in (None, "login", "logout", EXPIRY_ENDPOINT)
    if g.is_read_only and not (
        is_open_to_all_roles or (is_safe_method() and context.is_viewer_allowed())
    ):
        abort(403, "The viewer role is not permitted to do this. Ask an admin.")
