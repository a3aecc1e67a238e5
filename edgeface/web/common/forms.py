"""Form handling: detection of edited fields and concurrent changes, notices, and drafts."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

import msgspec
from flask import abort, g, redirect, request, url_for
from werkzeug import Response

from edgeface.access.timestamps import parse_timestamp
from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.web.common.expiry import register_expiry_check
from edgeface.web.common.login_sessions import PageNotice, RedirectResult, StateCheck
from edgeface.web.common.message_formatting import format_error
from edgeface.web.common.request_security import get_referrer_path

FormValues = Mapping[str, str | list[str]]  # a list for a set of checkboxes
_FIELDS_EXCLUDED_FROM_DRAFTS = ("token", "shown", "password", "again", "pin")


class StaleFormError(EdgefaceError):
    """A record was modified concurrently after the form that displays it was loaded."""

    code = "stale_form"


def flash_notice(
    message: str, severity: str = "success", *, is_current: StateCheck | None = None
) -> None:
    """Show `message` on the next page, until `is_current` returns false.

    `severity` is a CSS class, or empty for a neutral notice. A success or neutral notice is a toast
    that also disappears after a few seconds.
    """
    g.login.notice = PageNotice(severity, message, is_current)


def redirect_to_referrer() -> Response:
    """Return a 303 redirect to the page that contains the submitted form."""
    return redirect(get_referrer_path(), 303)


def redirect_to_endpoint(endpoint: str, **values: Any) -> Response:
    """Return a 303 redirect to `endpoint`, with `values` as its URL arguments."""
    return redirect(url_for(endpoint, **values), 303)


def redirect_with_result(
    endpoint: str, *, is_current: StateCheck = lambda: True, **template_values: Any
) -> Response:
    """Redirect to `endpoint`, and keep `template_values` in the session for that page.

    This is Post/Redirect/Get: reloading the page does not repeat the action. The values are
    discarded when another page loads, or `is_current` returns false.
    """
    g.login.result = RedirectResult(url_for(endpoint), template_values, is_current)
    return redirect_to_endpoint(endpoint)


def set_redirect_result(path: str, **template_values: Any) -> None:
    """Keep `template_values` in the session for the page at `path`, until another page loads."""
    g.login.result = RedirectResult(path, template_values, lambda: True)


def get_redirect_result() -> dict[str, Any]:
    """Return the values that `redirect_with_result` stored for this path, or an empty dict.

    They include `expiry_url`, for the `data-expires` attribute of the element that shows them.
    """
    result: RedirectResult | None = g.login.result
    if result is None or result.path != request.script_root + request.path:
        return {}
    if g.get("is_read_only") or not result.is_current():
        g.login.result = None
        return {}
    return result.template_values | {"expiry_url": register_expiry_check(result.is_current)}


@contextlib.contextmanager
def flash_result(success_message: str | None = None) -> Iterator[None]:
    """Flash `success_message`, or suppress an EdgefaceError from the block and flash its message.

    After an error, the submitted input is saved as a draft, which refills the form.
    """
    if success_message:
        flash_notice(success_message)
    try:
        yield
    except EdgefaceError as error:
        flash_notice(
            format_error(error), "warning" if isinstance(error, StaleFormError) else "error"
        )
        draft = {
            name: values
            for name, values in request.form.lists()
            if name not in _FIELDS_EXCLUDED_FROM_DRAFTS
        }
        if "shown" in request.form:
            # Save only edited fields in the draft, so that unedited fields show current values.
            edits = _collect_edits(_parse_initial_values()).items()
            draft = {name: value if isinstance(value, list) else [value] for name, value in edits}
        g.login.drafts = {request.script_root + request.path: draft}
    except BaseException:
        g.login.notice = None
        raise


def get_edited_fields(current_values: FormValues) -> set[str]:
    """Return the names of the fields that the user edited.

    Raises StaleFormError if the form's initial values differ from `current_values`.
    """
    initial_values = _parse_initial_values()
    if initial_values != current_values:
        stale_fields = [
            name for name, value in current_values.items() if initial_values.get(name) != value
        ]
        raise StaleFormError(
            "the record was changed elsewhere after the form was loaded (fields: "
            f"{', '.join(stale_fields) or 'unknown'}), so nothing was saved. Check the current "
            "values, and save again"
        )
    return set(_collect_edits(initial_values))


def get_text_field(name: str) -> str:
    """Return the stripped value of the form field `name`, or "" if it is absent."""
    return request.form.get(name, "").strip()


def parse_date_field(name: str) -> date:
    """Parse the form field `name` as an ISO 8601 date. Raises UsageError if it is invalid."""
    try:
        return date.fromisoformat(get_text_field(name))
    except ValueError:
        raise UsageError(
            f"{name} must be a date as YYYY-MM-DD, got {get_text_field(name)[:40]!r}", field=name
        ) from None


def format_period_fields(
    since: float | None, until: float | None, zone: tzinfo | None
) -> dict[str, str]:
    """Return the `render_period_fields` values for the Unix timestamps `since` and `until`.

    A bound at midnight in `zone` is rendered as a date, with an empty time field.
    """
    values = {}
    for bound, timestamp in (("since", since), ("until", until)):
        values[bound] = values[f"{bound}_time"] = ""
        if timestamp is not None:
            local_time = datetime.fromtimestamp(timestamp, zone)
            is_whole_day = (local_time.hour, local_time.minute) == (0, 0)
            values[bound] = str(local_time.date() - timedelta(is_whole_day and bound == "until"))
            values[f"{bound}_time"] = "" if is_whole_day else f"{local_time:%H:%M}"
    return values


def parse_period_bound(bound: str, zone: tzinfo | None) -> float | None:
    """Return the Unix timestamp in the fields of `bound` ("since" or "until"), or None if empty."""
    if not get_text_field(bound):
        if time_text := get_text_field(f"{bound}_time"):
            raise UsageError(
                f"{bound}_time requires a date in the field {bound}, got only the time "
                f"{time_text[:40]!r}",
                field=bound,
            )
        return None
    text = f"{get_text_field(bound)} {get_text_field(f'{bound}_time')}"
    return parse_timestamp(text, time.time(), zone, is_end=bound == "until")


def _parse_initial_values() -> FormValues:
    try:
        return msgspec.json.decode(request.form["shown"], type=dict[str, str | list[str]])
    except msgspec.DecodeError:
        abort(400)


def _collect_edits(initial_values: FormValues) -> FormValues:
    edits: dict[str, str | list[str]] = {}
    for name, initial_value in initial_values.items():
        if isinstance(initial_value, list):
            if set(request.form.getlist(name)) != set(initial_value):
                edits[name] = request.form.getlist(name)
        # Browsers omit disabled fields, and strip line breaks from text inputs.
        elif (
            name in request.form and get_text_field(name) != initial_value.replace("\n", "").strip()
        ):
            edits[name] = get_text_field(name)
    return edits
