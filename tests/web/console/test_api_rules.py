"""Tests of the API's renames, deletions, dry runs and validation of rules."""

import pytest

from edgeface.access.access_list import AccessListEntry
from edgeface.site import doors
from edgeface.storage.console import tokens
from edgeface.storage.door import access_lists, members
from edgeface.storage.site.records import DoorRecord
from tests.service.harness import wait_until
from tests.site.in_process_doors import OFFLINE_MARKER_FILE, use_in_process_doors
from tests.web.console.test_api import call_api

__all__ = ["call_api"]

CY = {"name": "Cy", "mode": "card", "card": "7"}


def test_group_is_previewed_renamed_and_deleted(call_api):
    person = call_api("POST", "/people", CY, status=201)
    rules = {"doors": "all", "hours": "never", "joining": [person["id"]]}
    preview = call_api("PUT", "/groups/Day?dry_run=true", rules)
    assert call_api("GET", "/groups") == []
    assert call_api("PUT", "/groups/Day", rules) == preview
    (change,) = preview["details"]
    assert (change["name"], change["before"], change["after"]) == ("Cy", None, "outside_hours")
    assert change["fields"] == [{"field": "groups", "before": "all", "after": "Day"}]

    holiday = {"first_day": "2030-01-01", "last_day": "2030-01-01", "groups": ["Day"]}
    call_api("PUT", "/holidays/Works", holiday)
    assert call_api("PATCH", "/groups/day", {"name": "Night"})["details"] == []
    assert call_api("GET", "/holidays")[0]["groups"] == ["Night"]
    assert "holiday 'Works'" in call_api("DELETE", "/groups/Night", status=409)["message"]


def test_unusable_period_or_delivery_is_rejected(call_api):
    period = {"first_day": "2030-02-01", "last_day": "2030-01-31"}
    delivery = {"name": "Post", "until": "2999-01-01T00:00:00Z", "doors": []}
    for method, path, body, expected_message in (
        ("POST", "/people", CY | period, "before the first day"),
        ("PUT", "/holidays/Works", period, "before the first day"),
        ("POST", "/deliveries", delivery, "at least one door"),
    ):
        assert expected_message in call_api(method, path, body, status=409)["message"]


@pytest.mark.parametrize("scope", ["doors:control", "people:write"])
def test_door_deletion_requires_both_scopes(call_api, console, scope):
    doors.add_door(console.site, "local")
    (door_view,) = call_api("GET", "/doors")
    token = tokens.create_token(console.db, "hub", [scope], "test")
    call_api("DELETE", f"/doors/{door_view['id']}", status=403, token=token)
    assert len(call_api("GET", "/doors")) == 1


def test_offline_door_stays_listed_until_it_is_declared_gone(call_api, console, tmp_path):
    (tmp_path / "shed" / OFFLINE_MARKER_FILE).mkdir(parents=True)
    with use_in_process_doors(tmp_path):
        with console.site.open_transaction() as transaction:
            transaction.snapshot.doors["shed"] = DoorRecord("shed", last_seen_time=1.0)
        path = f"/doors/{call_api('GET', '/doors')[0]['id']}"
        assert "admits people until" in call_api("DELETE", path, status=409)["message"]
        assert call_api("GET", path)["is_deleted"]
        call_api("DELETE", f"{path}?gone=true")
        assert call_api("GET", "/doors") == []


@pytest.mark.slow
def test_door_rename_preserves_access_decision(call_api, start_connected_door):
    door = start_connected_door()
    (door_view,) = call_api("GET", "/doors")
    door_path = f"/doors/{door_view['id']}"
    person = call_api("POST", "/people", CY | {"doors": [door_view["name"]]}, status=201)
    person_path = f"/people/{person['id']}"
    wait_until(lambda: not call_api("GET", person_path)["waiting_doors"])
    with door.open_database() as database:
        members.set_schedule(
            database, AccessListEntry(person["id"], "Cy", "active", "all"), "never", "test"
        )
    call_api("PATCH", door_path, {"name": "Main"})
    wait_until(lambda: call_api("GET", person_path)["access"] == {"Main": "outside_hours"})
    assert "person 'Cy'" in call_api("DELETE", door_path, status=409)["message"]
    call_api("PATCH", person_path, {"doors": "all"})
    call_api("DELETE", door_path)
    assert call_api("GET", "/doors") == []
    with door.open_database() as database:
        assert access_lists.list_people(database) == []
