"""Views for admin accounts, password links and API tokens."""

import contextlib
from collections.abc import Iterator

from flask import Blueprint, abort, current_app, g, render_template, request, url_for
from flask.typing import ResponseReturnValue

from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.site import admin_offboarding
from edgeface.storage.console import admins, tokens
from edgeface.storage.console.database import NAME_SETTING
from edgeface.storage.console.secrets import validate_display_name
from edgeface.storage.door.password import MIN_PASSWORD_LENGTH
from edgeface.web.common import forms
from edgeface.web.common.login_sessions import PageNotice
from edgeface.web.common.message_formatting import format_error
from edgeface.web.common.request_security import SecurityMiddleware
from edgeface.web.console.pages.context import allow_viewer_role, build_public_url
from edgeface.web.console.pages.sync_notices import flash_sync_result

pages = Blueprint("accounts", __name__)


@pages.get("/more")
@allow_viewer_role
def show_settings_menu() -> str:
    """Render the settings menu."""
    return render_template("settings_menu.html")


@pages.post("/name")
def rename_site() -> ResponseReturnValue:
    """Save the site's display name."""
    with forms.flash_result("Saved."):
        g.db.set_setting(NAME_SETTING, validate_display_name(forms.get_text_field("name")))
    return forms.redirect_to_endpoint(".show_settings_menu")


@pages.route("/welcome/<secret>", methods=["GET", "POST"])
def handle_password_setup(secret: str) -> ResponseReturnValue:
    """Render the form for the password link `secret`, or set the password and log the admin in."""
    name, error_message = admins.find_link_owner(g.db, secret), None
    if name is None:
        abort(404, "This link has been used or has expired. Log in, or ask for a new one.")
    if request.method == "POST":
        try:
            if request.form["password"] != request.form["again"]:
                raise UsageError(
                    "the two passwords differ (fields `password` and `again`); "
                    "enter the same password in both fields"
                )
            name = admins.redeem_password_link(
                g.db, secret, forms.get_text_field("name"), request.form["password"]
            )
            middleware: SecurityMiddleware = current_app.extensions["security_middleware"]
            return middleware.begin_session(
                name, url_for("doors.show_home"), PageNotice("success", f"Welcome, {name}.")
            )
        except EdgefaceError as error:
            error_message = format_error(error)
    page = render_template(
        "welcome.html",
        name=name,
        error_message=error_message,
        min_password_length=MIN_PASSWORD_LENGTH,
    )
    return page, 400 if error_message else 200


@pages.get("/admins")
def list_admins() -> str:
    """Render the admin accounts, and a newly created password link."""
    accounts = admins.list_admins(g.db)
    return render_template(
        "admins.html",
        admins=accounts,
        role_descriptions=admins.ROLE_DESCRIPTIONS,
        **forms.get_redirect_result(),
    )


@pages.post("/admins")
def add_admin() -> ResponseReturnValue:
    """Add an admin, and show their password link."""
    with forms.flash_result(), _open_admin_transaction():
        return _create_and_show_password_link(
            admins.add_admin(g.db, forms.get_text_field("name"), _parse_role_field(), g.actor).name
        )
    return forms.redirect_to_endpoint(".list_admins")


@pages.get("/admins/<any(role, remove):action>")
def confirm_offboarding(action: str) -> str:
    """Render the form that confirms `action` (demotion or removal), with the affected secrets."""
    admin = admins.find_admin(g.db, request.args.get("admin", "")) or abort(
        404, "There is no admin of that name."
    )
    return render_template(
        "offboarding.html",
        action=action,
        admin=admin,
        secrets=admin_offboarding.list_admin_secrets(g.site, g.db, admin.name),
        successors=admins.list_successors(g.db, admin.name),
    )


@pages.post("/admins/<any(link, role, remove):action>")
def change_admin(action: str) -> ResponseReturnValue:
    """Apply `action` ("link", "role" or "remove") to the admin in the form field `admin`."""
    name = forms.get_text_field("admin")
    with forms.flash_result():
        if action == "link":
            with _open_admin_transaction():
                return _create_and_show_password_link(name)
        if action == "role" and _parse_role_field() == "admin":
            admins.set_role(g.db, name, "admin", g.actor)
            forms.flash_notice(f"{name} is now an admin.")
        else:
            _offboard_admin(name, keep_as_viewer=action == "role")
            if name == g.admin.name:
                return forms.redirect_to_endpoint(".show_settings_menu")
    return forms.redirect_to_endpoint(".list_admins")


@pages.get("/tokens")
def list_tokens() -> str:
    """Render the API tokens, and a newly created token's secret."""
    api_tokens = tokens.list_tokens(g.db)
    return render_template(
        "tokens.html", tokens=api_tokens, scopes=tokens.SCOPES, **forms.get_redirect_result()
    )


@pages.post("/tokens")
def add_token() -> ResponseReturnValue:
    """Create an API token, and show its secret once."""
    with forms.flash_result():
        name, scopes = forms.get_text_field("name"), request.form.getlist("scopes")
        with _open_admin_transaction():
            secret = tokens.create_token(g.db, name, scopes, g.actor)
        return forms.redirect_with_result(
            ".list_tokens", is_current=lambda: tokens.is_token_valid(g.db, secret), secret=secret
        )
    return forms.redirect_to_endpoint(".list_tokens")


@pages.post("/tokens/<int:token_id>/revoke")
def revoke_token(token_id: int) -> ResponseReturnValue:
    """Revoke the API token `token_id`."""
    with forms.flash_result("The token is revoked."):
        tokens.revoke_token(g.db, token_id, g.actor)
    return forms.redirect_to_endpoint(".list_tokens")


def _parse_role_field() -> admins.AdminRole:
    return "admin" if forms.get_text_field("role") == "admin" else "viewer"


@contextlib.contextmanager
def _open_admin_transaction() -> Iterator[None]:
    """Open a transaction and recheck `g.admin`'s role, in case of a concurrent removal."""
    with g.db.open_transaction():
        if (admin := admins.find_admin(g.db, g.admin.name)) is None or admin.role != "admin":
            abort(403, "Your account is no longer an admin.")
        yield


def _offboard_admin(name: str, *, keep_as_viewer: bool) -> None:
    successor = forms.get_text_field("successor") or None
    secrets = admin_offboarding.offboard_admin(
        g.site, g.db, name, keep_as_viewer=keep_as_viewer, successor=successor
    )
    message = f"{name} is now a viewer." if keep_as_viewer else f"{name} can no longer log in."
    if any(secrets):
        result = f"now belong to {successor}" if successor else "are revoked"
        forms.flash_notice(f"{message} Their tokens, PINs and invitations {result}.")
    else:
        forms.flash_notice(message)
    if secrets.delivery_pins and not successor:
        flash_sync_result(
            g.login.notice.message, f"{message} Their delivery PINs may still open {{doors}}."
        )


def _create_and_show_password_link(name: str) -> ResponseReturnValue:
    secret = admins.create_password_link(g.db, name, g.actor)
    return forms.redirect_with_result(
        ".list_admins",
        is_current=lambda: admins.find_link_owner(g.db, secret),
        link=build_public_url(".handle_password_setup", secret=secret),
        invitee_name=name,
    )
