import base64
import http.client
import json
import re
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from edgeface.storage.console import tokens
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.web.api.routing import API_PREFIX, OPERATIONS
from tests.service.harness import wait_until


@pytest.fixture
def call_api(console):
    """Return a function that sends an API request, asserts its status and returns the body."""

    def send_request(method, path, body=None, *, status=200, token=None):
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        headers = {"Authorization": f"Bearer {send_request.token if token is None else token}"}
        with closing(http.client.HTTPConnection("127.0.0.1", console.address.port)) as connection:
            connection.request(method, API_PREFIX + path, content, headers)
            response_body = (response := connection.getresponse()).read()
        assert response.status == status, response_body
        return (
            json.loads(response_body)
            if "json" in response.headers["Content-Type"]
            else response_body
        )

    send_request.token = tokens.create_token(console.db, "club", tokens.SCOPES, "test")
    return send_request


def build_member_list(*numbers, **attributes):
    entries = (
        {"key": f"k{number}", "name": f"Member {number}", "card": f"{1000 + number}"}
        for number in numbers
    )
    return {"members": [{**entry, "mode": "card", **attributes} for entry in entries]}


def get_active_names(call_api):
    return {
        person["name"]
        for person in call_api("GET", "/people")["people"]
        if person["status"] == "active"
    }


def test_every_operation_requires_valid_token_with_its_scope(call_api, console):
    tokens_by_missing_scope = {
        scope: tokens.create_token(console.db, scope, tokens.SCOPES.keys() - {scope}, "t")
        for scope in tokens.SCOPES
    }
    tokens.revoke_token(
        console.db, tokens.authenticate_token(console.db, call_api.token).id, "test"
    )
    initial_revision = console.site.read_revision_number()
    for operation in OPERATIONS:
        path = re.sub("<.*?>", "1", operation.path)
        for token, status in (
            (call_api.token, 401),
            ("", 401),
            (tokens_by_missing_scope[operation.scope], 403),
        ):
            call_api(operation.method, path, {"name": "Eve"}, token=token, status=status)
    assert console.site.read_revision_number() == initial_revision
    # a session cookie is not accepted
    assert console.log_in().send(f"{API_PREFIX}/people").status == 401


def test_member_sync_is_idempotent_and_rejects_short_list(call_api, console):
    assert len(call_api("PUT", "/members", build_member_list(*range(8)))["changes"]["gain"]) == 8
    revision_number = console.site.read_revision_number()
    assert not any(call_api("PUT", "/members", build_member_list(*range(8)))["changes"].values())
    for short_list in (build_member_list(), build_member_list(0, 1, 2)):
        assert call_api("PUT", "/members", short_list, status=409)["code"] == "list_too_short"
    call_api("PUT", "/members?dryrun=true", build_member_list(*range(7)), status=400)
    for invalid_body in ({"members": {}}, {"people": []}, []):
        call_api("PUT", "/members", invalid_body, status=400)
    assert call_api("PUT", "/members?dry_run=true", build_member_list(*range(7)))["changes"][
        "lose"
    ] == ["Member 7"]
    assert (
        console.site.read_revision_number() == revision_number
        and len(get_active_names(call_api)) == 8
    )
    revoked_id = call_api("GET", "/people?q=member+0")["people"][0]["id"]
    call_api("POST", f"/people/{revoked_id}/revoke")
    call_api("PUT", "/members?force=true", build_member_list(0, 1))
    assert get_active_names(call_api) == {"Member 1"}
    assert console.site.read_journal()[0].actor == "api:club"


def test_member_sync_reassigns_former_member_card_and_reports_invalid_entries(call_api):
    call_api("PUT", "/members", build_member_list(*range(4)))
    member_list = build_member_list(0, 1, 2, 7, 8, 9)
    joiner, duplicate_pin_holder = member_list["members"][3], member_list["members"][5]
    joiner["card"] = "1003"
    member_list["members"][4]["schedule"] = "9-5"
    for member in (joiner, duplicate_pin_holder):
        member |= {"mode": "card-or-pin", "pin": "135790"}
    result = call_api("PUT", "/members", member_list)
    assert [(entry["row"], entry["name"]) for entry in result["rejected"]] == [
        (5, "Member 8"),
        (6, "Member 9"),
    ]
    assert get_active_names(call_api) == {f"Member {number}" for number in (0, 1, 2, 7)}


def test_member_sync_applies_other_entries_despite_schema_errors(call_api):
    call_api("PUT", "/members", build_member_list(*range(7), last_day="2090-01-01"))
    members = build_member_list(0, 1, 2, 3, 4, 5, 7, 8)["members"]  # omits member 6
    members[0] |= {"card": 7654321, "last_day": None}
    members[1] |= {"expires": "never", "admitted": False}
    members[2] |= {"admitted": "no"}
    members[3] |= {"name": None, "last_day": "2001-01-01"}
    members[4] |= {"admitted": False}
    members[6] |= {"last_day": "soon"}
    result = call_api("PUT", "/members?force=true", {"members": [*members, None]})
    assert [entry["row"] for entry in result["rejected"]] == [1, 2, 3, 4, 7, 9]
    assert "$.card" in result["rejected"][0]["message"] and "7654321" not in str(result)
    people = call_api("GET", "/people")["people"]
    assert {
        person["name"]: person["last_day"] for person in people if person["status"] == "active"
    } == {
        "Member 0": "2090-01-01",
        "Member 3": "2001-01-01",
        "Member 5": "2090-01-01",
        "Member 8": None,
    }


def test_person_group_holiday_and_roster_operations_update_access(call_api, console):
    person_fields = {"name": "José", "mode": "pin", "pin": "246810", "card": "007"}
    person = call_api("POST", "/people", person_fields, status=201)
    path = f"/people/{person['id']}"
    assert (person["refusal"], person["has_pin"], person["card"]) == (None, True, "007")
    read_only_token = tokens.create_token(console.db, "reader", ["people:read"], "test")
    assert call_api("GET", path, token=read_only_token)["card"] is None
    call_api("POST", "/people", person_fields, status=409)
    rules = {"doors": "all", "hours": "always"}
    assert call_api("PUT", "/groups/Day/Night", rules)["lose"] == ["José"]
    assert call_api("PATCH", path, {"groups": ["day/night"]})["refusal"] is None
    call_api("PATCH", path, {"name": "Joe", "revision": person["revision"]}, status=409)
    assert "schedule" in call_api("PATCH", path, {"schedule": "9-5"}, status=409)["message"]
    call_api("PUT", "/holidays/Works", {"first_day": "2001-01-01", "last_day": "2999-01-01"})
    assert call_api("GET", path)["refusal"] and call_api("GET", "/holidays")[0]["name"] == "Works"
    call_api("DELETE", "/holidays/Works")
    assert "expired" in call_api("PATCH", path, {"until": "2001-01-01T00:00:00Z"})["refusal"]
    call_api("PATCH", path, {"until": None})
    roster = call_api("GET", "/roster").replace(b"007", b"008")
    assert call_api("POST", "/roster", roster)["changes"]["moved"] == ["José"]
    assert call_api("DELETE", path)["complete"]
    call_api("GET", path, status=404)


def test_cards_are_added_blocked_and_unblocked(call_api):
    person = call_api("POST", "/people", {"name": "Cy", "mode": "card", "card": "1"}, status=201)
    path = f"/people/{person['id']}"
    assert call_api("POST", f"{path}/cards", {"card": "2"})["cards"] == ["1", "2"]
    assert call_api("PATCH", path, {"card": "3"})["cards"] == ["3", "2"]
    assert "is blocked" in call_api("PATCH", path, {"card": "1"}, status=409)["message"]
    for card in ("2", "3"):
        call_api("POST", "/cards/block", {"card": card})
    assert call_api("GET", path)["code"] == "none_on_record"
    call_api("POST", "/cards/unblock", {"card": "2"})
    assert call_api("GET", path)["code"] is None
    delivery = {"name": "Post", "until": "2001-01-01T00:00:00Z", "doors": "all"}
    assert "expired" in call_api("POST", "/deliveries", delivery, status=409)["message"]
    delivery |= {"until": "2990-01-01T00:00:00Z", "doors": []}
    assert "one door" in call_api("POST", "/deliveries", delivery, status=409)["message"]


@pytest.mark.slow
def test_photos_delivery_and_commands_propagate_to_door(
    warm_home, call_api, start_connected_door, make_photo
):
    door = start_connected_door()
    person = call_api("POST", "/people", {"name": "Grace"}, status=201)
    photos = [
        base64.b64encode(make_photo(SUBJECTS[0], number).read()).decode() for number in (1, 2, 3)
    ]
    request_body = {"photos": photos, "consent": "signed the form"}
    assert call_api("POST", f"/people/{person['id']}/photos", request_body)["added"] == 3
    wait_until(lambda: (door.send_request()["bundle"] or {}).get("people") == 1, 120)
    tomorrow = (datetime.now(UTC) + timedelta(1)).isoformat()
    delivery = {"name": "Parcel", "until": tomorrow, "doors": "all"}
    assert call_api("POST", "/deliveries", delivery, status=201)["pin"].isdecimal()
    assert call_api("GET", "/deliveries")[0]["pin"] is None
    (door_view,) = call_api("GET", "/doors")
    commands_path = f"/doors/{door_view['id']}/commands"
    call_api("POST", commands_path, {"command": "unlock", "seconds": 600}, status=204)
    assert door.read_lock_pin().active
    call_api("POST", "/commands", {"command": "lockdown"}, status=204)
    assert "Front" in call_api("POST", commands_path, {"command": "unlock"}, status=409)["message"]
    assert (
        not door.read_lock_pin().active and call_api("GET", f"/doors/{door_view['id']}")["lockdown"]
    )
    (denial,) = wait_until(lambda: call_api("GET", "/events?kind=refusals")["events"])
    assert (denial["code"], denial["door"]) == ("lockdown", door_view["id"])
    assert "api:club" in denial["actor"]
    first_page = call_api("GET", "/events?limit=2")
    assert (
        call_api("GET", f"/events?limit=2&before={first_page['next']}")["events"]
        != first_page["events"]
    )


def test_invitation_can_be_created_and_cancelled(call_api, console):
    invitation = call_api("POST", "/invitations", {"name": "Bea"}, status=201)
    assert console.create_anonymous_client().open(invitation["link"]).status == 200
    call_api("POST", f"/invitations/{invitation['id']}/approve", {}, status=409)
    call_api("DELETE", f"/invitations/{invitation['id']}", status=204)
    assert console.create_anonymous_client().open(
        invitation["link"]
    ).status != 200 and not call_api("GET", "/invitations")


@pytest.mark.slow
def test_api_conforms_to_openapi_document(warm_home, call_api, console, tmp_path):
    call_api("PUT", "/members", build_member_list(*range(5)))
    url = f"http://127.0.0.1:{console.address.port}{API_PREFIX}/openapi.json"
    command = [sys.executable, "-m", "schemathesis.cli", "run", url, "--no-color"]
    options = ["--seed=1", "--max-examples=10", f"--header=Authorization: Bearer {call_api.token}"]
    # `PUT /members` reports an invalid entry in `rejected`, with status 200.
    (tmp_path / "schemathesis.toml").write_text(
        "checks.enabled = true\n"
        '[[operations]]\ninclude-path = "/members"\n'
        "checks.negative_data_rejection.enabled = false\n"
    )
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr


def test_erasure_deletes_invitation_and_redacts_card_denials(call_api, console):
    bob = call_api("POST", "/people", {"name": "Bob", "mode": "card", "card": "0765"}, status=201)
    call_api("POST", "/invitations", {"name": "bob"}, status=201)
    console.db.query(
        "INSERT INTO events (door, number, time_ms, kind, action, code, reason, actor, detail, "
        "guess, has_picture) VALUES ('d', 1, ?, 'refusals', 'deny', 'unknown_card', 'unknown', "
        "'reader', 'card 765', 0, 0)",
        round(1000 * datetime.now().timestamp()),
    )
    call_api("DELETE", f"/people/{bob['id']}")
    assert not call_api("GET", "/invitations")
    assert [event["detail"] for event in call_api("GET", "/events?kind=refusals")["events"]] == [
        None
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("disable_training")
def test_photos_are_checked_listed_and_removed_and_erasure_is_reopened(call_api, make_photo):
    pat, dora = (
        f"/people/{call_api('POST', '/people', body, status=201)['id']}"
        for body in ({"name": name, "mode": "card"} for name in ("Pat", "Dora"))
    )
    body = {"photos": [base64.b64encode(make_photo("s11").read()).decode()], "consent": "form"}
    call_api("POST", f"{pat}/photos", body)
    assert call_api("GET", pat)["unused_credentials"] == ["face"]
    assert "the face of Pat" in str(call_api("POST", f"{dora}/photos", body, status=409))
    (photo_id,) = call_api("GET", f"{pat}/photos")
    assert call_api("GET", f"{pat}/photos/{photo_id}").startswith(b"\xff\xd8")
    call_api("DELETE", f"{pat}/photos/{photo_id}", status=204)
    call_api("DELETE", f"{pat}/photos/{photo_id}", status=404)
    assert "slashes" in str(call_api("POST", "/invitations", {"name": "A/B"}, status=409))
    call_api("GET", erasure_path := pat.replace("people", "erasures"), status=404)
    call_api("DELETE", pat)
    assert call_api("GET", erasure_path)["complete"]
