"""Views for holidays. Each change is reviewed before it is saved."""

import hashlib
from datetime import datetime

from flask import Blueprint, abort, render_template, url_for
from flask.typing import ResponseReturnValue

from edgeface.access.access_list import Holiday
from edgeface.common.errors import UsageError
from edgeface.common.names import normalize_name
from edgeface.site import groups, people
from edgeface.site.people import ConflictError
from edgeface.web.common import forms
from edgeface.web.common.pagination import paginate_items
from edgeface.web.console.pages import change_review
from edgeface.web.console.pages.context import (
    allow_viewer_role,
    get_site_snapshot,
    get_time_zone,
    parse_checked_names,
    to_checkbox_values,
)

pages = Blueprint("holidays", __name__, url_prefix="/holidays")


@pages.get("")
@allow_viewer_role
def list_holidays() -> str:
    """Render the current and future holidays by ascending date, then past ones by descending."""
    today = datetime.now(get_time_zone()).date()
    holidays = sorted(get_site_snapshot().holidays.values(), key=lambda holiday: holiday.first_day)
    holidays = [
        *(holiday for holiday in holidays if holiday.last_day >= today),
        *(holiday for holiday in reversed(holidays) if holiday.last_day < today),
    ]
    rows = [
        (_compute_url_key(holiday), holiday, _summarize_holiday(holiday)) for holiday in holidays
    ]
    return render_template("holidays.html", page=paginate_items(rows), today=today)


@pages.get("/new")
def show_add_form() -> str:
    """Render the form for a new holiday."""
    return render_template("holiday_form.html")


@pages.post("")
def add_holiday() -> ResponseReturnValue:
    """Start a change review for the new holiday in the form."""
    with forms.flash_result():
        holiday = _parse_holiday_form(people.validate_label(forms.get_text_field("name")))
        if (key := normalize_name(holiday.name)) in get_site_snapshot().holidays:
            raise ConflictError(f"a holiday named {holiday.name!r} already exists")
        return change_review.start_review(
            f"Add the holiday {holiday.name}",
            lambda site: groups.set_holiday(site, holiday),
            url_for(".list_holidays"),
            confirm_label="Add the holiday",
            summary=_summarize_holiday(holiday),
            draft_fields=("name", *_format_holiday_fields(holiday)),
            is_applicable=lambda snapshot: key not in snapshot.holidays,
        )
    return forms.redirect_to_endpoint(".show_add_form")


@pages.get("/<url_key>")
def show_edit_form(url_key: str) -> str:
    """Render the form for the holiday that `url_key` identifies."""
    holiday = _get_holiday_or_404(url_key)
    return render_template(
        "holiday_form.html",
        url_key=url_key,
        holiday=holiday,
        initial_values=_format_holiday_fields(holiday),
    )


@pages.post("/<url_key>/save")
def save_holiday(url_key: str) -> ResponseReturnValue:
    """Start a change review for the submitted edit of the holiday `url_key`."""
    old_holiday = _get_holiday_or_404(url_key)
    with forms.flash_result():
        edited_fields = forms.get_edited_fields(_format_holiday_fields(old_holiday))
        holiday = _parse_holiday_form(old_holiday.name)
        return change_review.start_review(
            f"Change the holiday {holiday.name}",
            lambda site: groups.set_holiday(site, holiday),
            url_for(".list_holidays"),
            summary=_summarize_holiday(holiday),
            draft_fields=edited_fields,
            is_applicable=lambda snapshot: old_holiday in snapshot.holidays.values(),
        )
    return forms.redirect_to_endpoint(".show_edit_form", url_key=url_key)


@pages.post("/<url_key>/delete")
def delete_holiday(url_key: str) -> ResponseReturnValue:
    """Start a change review for the deletion of the holiday `url_key`."""
    holiday = _get_holiday_or_404(url_key)
    with forms.flash_result():
        return change_review.start_review(
            f"Delete the holiday {holiday.name}",
            lambda site: groups.delete_holiday(site, holiday.name),
            url_for(".list_holidays"),
            confirm_label="Delete the holiday",
            success_message="Deleted.",
            summary=_summarize_holiday(holiday),
            is_applicable=lambda snapshot: holiday in snapshot.holidays.values(),
        )
    return forms.redirect_to_endpoint(".list_holidays")


def _compute_url_key(holiday: Holiday) -> str:
    """Return a hash of `holiday.name`, because browsers normalise slashes and dots in a path."""
    return hashlib.sha256(normalize_name(holiday.name).encode()).hexdigest()[:16]


def _get_holiday_or_404(url_key: str) -> Holiday:
    holidays = get_site_snapshot().holidays.values()
    holidays_by_key = {_compute_url_key(holiday): holiday for holiday in holidays}
    return holidays_by_key.get(url_key) or abort(404, "This holiday no longer exists.")


def _summarize_holiday(holiday: Holiday) -> dict[str, str]:
    return {
        "Days": " to ".join(map(str, sorted({holiday.first_day, holiday.last_day}))),
        "Hours": "Closed all day" if holiday.hours == "never" else holiday.hours,
        "For": "Everyone" if holiday.groups == "all" else ", ".join(holiday.groups),
        "Doors": "Every door" if holiday.doors == "all" else ", ".join(holiday.doors),
    }


def _format_holiday_fields(holiday: Holiday) -> forms.FormValues:
    return {
        "first_day": str(holiday.first_day),
        "last_day": str(holiday.last_day),
        "hours": "" if holiday.hours == "never" else holiday.hours,
        "groups": to_checkbox_values(holiday.groups),
        "doors": to_checkbox_values(holiday.doors),
    }


def _parse_holiday_form(name: str) -> Holiday:
    first_day = forms.parse_date_field("first_day")
    last_day = forms.parse_date_field("last_day") if forms.get_text_field("last_day") else first_day
    if last_day < first_day:
        raise UsageError(f"the last day, {last_day}, is before the first day, {first_day}")
    group_names, door_names = parse_checked_names("groups"), parse_checked_names("doors")
    if not (group_names and door_names):
        raise UsageError(
            "select whom the holiday is for, and at least one door "
            f"(field `{'doors' if group_names else 'groups'}` is empty)"
        )
    schedule = forms.get_text_field("hours") or "never"
    return Holiday(name, first_day, last_day, schedule, group_names, door_names)
