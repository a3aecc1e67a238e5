"""A Flask application with the shared templates, style sheet, script and error pages."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jinja2
from flask import Flask, g, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from edgeface.access.timestamps import format_timestamp
from edgeface.common.errors import EdgefaceError
from edgeface.service import formatting
from edgeface.web.common import door_text, expiry, message_formatting
from edgeface.web.common.event_text import describe_event
from edgeface.web.common.login_sessions import PageNotice
from edgeface.web.common.request_security import get_referrer_path

_PACKAGE_DIRECTORY = Path(__file__).parent
# (title, message) by HTTP status. The message replaces Werkzeug's default description.
_ERROR_TEXTS_BY_STATUS = {
    403: ("Not allowed", "You do not have access to this page."),
    404: ("Not found", "This page does not exist."),
    405: ("Not available", "This page can only be opened by submitting its form."),
    413: ("Too large", "The file or form is too large, so nothing was changed."),
}
_DEFAULT_ERROR_TEXTS = ("Something went wrong", "The request could not be completed.")


def create_base_app(template_directory: Path, **template_globals: Any) -> Flask:
    """Create an app that searches `template_directory` before the shared templates."""
    app = Flask(__name__, static_folder=_PACKAGE_DIRECTORY / "static")
    app.jinja_loader = jinja2.FileSystemLoader(
        [template_directory, _PACKAGE_DIRECTORY / "templates"]
    )
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(
        format_sentence=message_formatting.format_sentence,
        format_actor=message_formatting.format_actor,
        format_error=message_formatting.format_error,
        strip_technical_details=message_formatting.strip_technical_details,
        format_access_mode=door_text.format_access_mode,
        format_count=format_count,
    )
    app.jinja_env.globals.update(
        template_globals,
        pop_notice=_pop_notice,
        get_draft=_get_draft,
        get_referrer_path=get_referrer_path,
        create_url_builder=_create_url_builder,
        register_expiry_check=expiry.register_expiry_check,
        get_server_time=time.time,
        describe_event=describe_event,
        format_fault=message_formatting.format_fault,
        door_state_texts=door_text.DOOR_STATE_TEXTS,
        get_door_state_name=door_text.get_door_state_name,
        format_timestamp=format_timestamp,
        format_duration=formatting.format_duration,
    )
    app.add_url_rule("/expiry/<check_id>", expiry.EXPIRY_ENDPOINT, expiry.check_expiry)
    app.register_error_handler(HTTPException, _handle_http_error)
    app.register_error_handler(EdgefaceError, _handle_edgeface_error)
    return app


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` with its noun, as in "3 photos". `plural` defaults to `singular` + "s"."""
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"


def format_conjunction_list(items: Iterable[str]) -> str:
    """Join one or more `items` as "a, b and c"."""
    *leading_items, last_item = items
    return f"{', '.join(leading_items)} and {last_item}" if leading_items else last_item


def _create_url_builder(
    endpoint: str, parameter_name: str, **fixed_values: Any
) -> Callable[[str], str]:
    """Return a function that builds the URL of `endpoint` for a value of `parameter_name`."""

    def build_url(value: str) -> str:
        values: dict[str, Any] = fixed_values | {parameter_name: value or None}
        return url_for(endpoint, **values)

    return build_url


def _pop_notice() -> PageNotice | None:
    """Remove and return the session's notice, and move its drafts to `g.drafts`.

    base.html calls this once per full page, so each notice and draft is shown once. Error pages are
    skipped, because the response to a poll or an image request is never displayed.
    """
    if not g.get("login") or g.get("is_error_page"):
        return None
    notice: PageNotice | None = g.login.notice
    g.drafts, g.login.drafts, g.login.notice = g.login.drafts, {}, None
    if g.login.result and g.login.result.path != request.script_root + request.path:
        g.login.result = None
    return None if notice and notice.is_current and not notice.is_current() else notice


def _get_draft(action: str) -> dict[str, list[str]] | None:
    """Return the rejected input of the form that posts to `action`, or None."""
    draft: dict[str, list[str]] | None = g.get("drafts", {}).get(action)
    return draft


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    # 421 means an unknown `Host` header (DNS rebinding): skip the template, which contains
    # `site_name`.
    if error.code == 421:
        return error
    has_default_description = error.description == type(error).description
    return _render_error_page(
        error.code or 500, None if has_default_description else error.description
    )


def _handle_edgeface_error(error: EdgefaceError) -> ResponseReturnValue:
    message = (
        message_formatting.format_error(error)
        if g.get("login")
        else "The database cannot be read or written."
    )
    return _render_error_page(503, message)


def _render_error_page(status: int, message: str | None) -> ResponseReturnValue:
    g.is_error_page = True
    title, default_message = _ERROR_TEXTS_BY_STATUS.get(status, _DEFAULT_ERROR_TEXTS)
    return render_template("error.html", title=title, message=message or default_message), status
