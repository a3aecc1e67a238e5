import csv
import io
import time
from collections import Counter
from datetime import UTC
from itertools import combinations

import pytest

from edgeface.access.audit_entry import AuditEntry
from edgeface.site import people
from edgeface.storage.console import door_cache, events
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.web.console.event_export import iter_csv_chunks

NOW = int(time.time())


def make_log_entry(number, seconds_ago, action="unlock", person=None):
    return AuditEntry(
        number=number,
        time_ms=1000 * (NOW - seconds_ago),
        action=action,
        reason="reason",
        actor="camera",
        person=person,
        name=person and "Bea",
    )


@pytest.fixture
def db(tmp_path):
    with ConsoleDatabase(tmp_path) as database:
        for door in "ab":
            door_cache.update_door_state(database, door, retention_days=1)
            entries = [
                make_log_entry(
                    number,
                    (3000 - number) // 3 * 100,
                    ("unlock", "deny")[number % 2],
                    f"p{number % 5}",
                )
                for number in range(3000)
            ]
            events.insert_door_entries(database, door, entries)
        yield database


def test_filtered_pagination_returns_each_event_once_without_full_scan(db):
    filters = {"person": "p1", "door": "a", "kind": "refusals"}
    all_events = events.search_events(db, limit=10**6)
    for active_filters in (
        dict(combination)
        for size in range(4)
        for combination in combinations(filters.items(), size)
    ):
        paged_events, progress_ticks = [], []
        db.connection.set_progress_handler(
            lambda progress_ticks=progress_ticks: progress_ticks.append(1), 100
        )
        while page := events.search_events(
            db,
            **active_filters,
            before=paged_events[-1].pagination_cursor if paged_events else None,
        ):
            assert len(progress_ticks) < 60  # a full scan of 6,000 events takes several hundred
            paged_events += page
            progress_ticks.clear()
        assert paged_events == [
            event
            for event in all_events
            if all(getattr(event, field) == value for field, value in active_filters.items())
        ]
    assert len(events.search_events(db, since=NOW - 200, until=NOW - 100)) == 6


def test_retention_deletes_expired_events_and_events_of_removed_doors(db, monkeypatch):
    # `NOW` is set at import time, so it may be minutes in the past
    monkeypatch.setattr(time, "time", lambda: NOW)
    door_cache.apply_retention(db, ["a"])
    remaining_events = events.search_events(db, limit=10**6)
    assert {event.door for event in remaining_events} == {"a"}
    assert 0.99 < (NOW - remaining_events[-1].time_ms / 1000) / 86_400 <= 1


def test_future_timestamp_is_clamped_to_current_time(db):
    events.insert_door_entries(db, "a", [make_log_entry(5000, -(10**7))])
    assert events.search_events(db)[0].time_ms <= 1000 * time.time() + 1


def test_door_restore_keeps_lost_entries_without_duplicates(db):
    entries = [make_log_entry(number, 100 - number) for number in range(1, 6)]
    events.insert_door_entries(db, "c", entries)
    events.detach_door_events(db, "c")
    events.insert_door_entries(db, "c", [*entries[:3], make_log_entry(4, 1, "restore")])
    assert [event.number for event in events.search_events(db, door="c")] == [
        4,
        0,
        0,
        3,
        2,
        1,
    ]


def test_erase_command_redacts_events_while_console_is_stopped(site, edgeface):
    bea = people.add_person(site, "Beatrix", people.PersonEdit(mode="card", card="1"))
    with ConsoleDatabase(site.state_dir) as db:
        events.insert_door_entries(db, "a", [make_log_entry(1, 5, person=bea.id)])
        edgeface("erase", "Beatrix", "--photos", site.photo_directory)
        assert [(event.person, event.name) for event in events.search_events(db)] == [(None, None)]


def test_export_streams_every_matching_event_once(db, tmp_path):
    chunks = list(
        iter_csv_chunks(
            lambda: ConsoleDatabase(tmp_path),
            {"kind": "refusals"},
            {"a": "+A"},
            UTC,
            include_cards=False,
        )
    )
    rows = list(csv.DictReader(io.StringIO(b"".join(chunks).decode("utf-8-sig"))))
    assert len(chunks) > 2 and Counter(row["Door"] for row in rows) == {"'+A": 1500, "": 1500}


def test_recent_activity_has_lock_changes_but_no_other_changes(db):
    actions = ("lock", "resume", "stop", "access")
    entries = [make_log_entry(number, -1, action) for number, action in enumerate(actions, 5000)]
    events.insert_door_entries(db, "a", entries)
    assert [event.action for event in events.list_recent_activity(db, "a", limit=4)] == [
        *("stop", "resume", "lock", "deny")
    ]
    assert {event.door for event in events.list_recent_activity(db, "b")} == {"b"}


@pytest.mark.parametrize("query", ["day=soon", "since=2030-01-02T10:00&until=2030-01-01T10:00"])
def test_invalid_time_filter_is_reported_beside_the_form(console, query):
    page = console.log_in().open(f"/events?kind=alarms&{query}")
    assert page.status == 400 and "notice error" in page.text and 'value="alarms"' in page.text
