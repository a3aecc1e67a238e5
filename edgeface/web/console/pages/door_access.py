"""The view that lists the people with and without access to a door."""

from dataclasses import replace
from datetime import datetime

from flask import Blueprint, render_template, request
from msgspec import structs

from edgeface.access.decisions import DecisionReason
from edgeface.site.access_evaluation import evaluate_people_at_door, evaluate_site_access
from edgeface.web.common.pagination import paginate_items
from edgeface.web.console.card_privacy import search_visible_people
from edgeface.web.console.pages import context

# Denial reasons that are temporary (None: granted), so the person is listed as having access.
_RESULTS_WITH_ACCESS = frozenset(
    {
        None,
        DecisionReason.OUTSIDE_HOURS,
        DecisionReason.NOT_YET,
        DecisionReason.CLOCK,
        DecisionReason.OUT_OF_SERVICE,
        DecisionReason.LOCKED_OUT,
        DecisionReason.TOO_MANY_GUESSES,
    }
)

pages = Blueprint("door_access", __name__)


@pages.get("/doors/<door_id>/people")
@context.allow_viewer_role
def list_people(door_id: str) -> str:
    """Render the members who can open `door_id`, or those who cannot if `show` is "denied"."""
    door, snapshot = context.get_door_or_404(door_id), context.get_site_snapshot()
    query, show_denied = request.args.get("q", ""), request.args.get("show") == "denied"
    now = datetime.now().astimezone(context.get_time_zone())
    reported_doors = context.list_reported_doors(door)
    # Ignore lockdowns and holidays, which are temporary, when filtering the people.
    snapshot_without_holidays = replace(snapshot, holidays={})
    doors_without_lockdown = [
        replace(reported, state=reported.state and structs.replace(reported.state, lockdown=False))
        for reported in reported_doors
    ]
    people = search_visible_people(snapshot, query)
    matches = [
        person
        for reported in doors_without_lockdown[:1]
        for person, reason in zip(
            people,
            evaluate_people_at_door(snapshot_without_holidays, people, reported, now),
            strict=True,
        )
        if show_denied != (reason in _RESULTS_WITH_ACCESS)
    ]
    page = paginate_items(matches)
    displayed_doors = doors_without_lockdown if show_denied else reported_doors
    return render_template(
        "door_people.html",
        door_id=door_id,
        door=door,
        query=query,
        show_denied=show_denied,
        page=page,
        rows=[
            (
                person,
                evaluate_site_access(snapshot, person, now, displayed_doors).message,
                context.get_effective_access(person).list_groups_for_door(door.name),
            )
            for person in page.items
        ],
    )
