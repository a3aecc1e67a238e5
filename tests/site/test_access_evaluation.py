"""Tests that the site's access evaluation and previews match each door's decisions."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.site.door_queries import parse_records, read_codes
from tests.site.in_process_doors import OFFLINE_MARKER_FILE


def assert_site_matches_doors(edgeface, *doors):
    """Assert that the site and each door give everyone the same code; return the site's people."""
    site_people = parse_records(edgeface("people", "--json"))
    for door in doors:
        assert read_codes(edgeface, door) == {
            name: record["access"][door.directory.name] for name, record in site_people.items()
        }
    return site_people


def test_site_applies_each_doors_own_state(edgeface, add_door):
    front, back = add_door("front"), add_door("back", reader={"d0": 5, "d1": 6})
    edgeface("schedule", "Ada", "never", at=front)
    edgeface("revoke", "Bo", at=back)
    edgeface("people", "add", "Cy", "--mode", "card", "--card", "42")
    people = assert_site_matches_doors(edgeface, front, back)
    assert people["Ada"]["access"] == {"front": "outside_hours", "back": None}
    assert people["Cy"]["access"] == {"front": None, "back": "needs_face"}
    assert people["Ada"]["code"] is None
    assert "denied at front: outside schedule" in edgeface("people", "list", "Ada")

    edgeface("lockdown", at=back)
    edgeface("people", "card", "Bo", "7")
    (back.directory / OFFLINE_MARKER_FILE).touch()
    edgeface("people", "card", "Bo", "8", status=1)
    ada = assert_site_matches_doors(edgeface, front, back)["Ada"]
    assert ada["access"] == {"front": "outside_hours", "back": "lockdown"}
    assert ada["code"] is not None
    assert ada["standing"] != "may enter now"


def test_site_restriction_ends_precedence_of_door_schedule(edgeface, add_door):
    front = add_door("front")
    edgeface("schedule", "Ada", "always", at=front)
    assert "Ada: outside schedule" in edgeface("people", "set", "Ada", "--hours", "never")
    assert_site_matches_doors(edgeface, front)


def test_site_uses_each_doors_time_zone(edgeface, add_door):
    # These zones are 25 hours apart, so their dates always differ.
    east = add_door("east", timezone="Pacific/Kiritimati")
    west = add_door("west", timezone="Pacific/Pago_Pago")
    today = datetime.now(ZoneInfo("Pacific/Kiritimati")).date()
    edgeface("people", "set", "Ada", "--starts", today)
    ada = assert_site_matches_doors(edgeface, east, west)["Ada"]
    assert ada["access"] == {"east": None, "west": "not_yet"}


def test_site_evaluation_reflects_untrusted_door_clock(edgeface, add_door, monkeypatch):
    monkeypatch.setattr("edgeface.service.clock.WallClock._is_synchronized_since", lambda *_: False)
    front = add_door("front", clock=None)
    edgeface("people", "set", "Ada", "--expires", "2999-01-01")
    people = assert_site_matches_doors(edgeface, front)
    assert (people["Ada"]["code"], people["Bo"]["code"]) == ("clock", None)


@pytest.mark.slow
def test_site_evaluation_reflects_door_bundle_and_restore_lockout(
    edgeface, site, front_door, tmp_path
):
    front_door.configure(door={"name": "front"})
    edgeface("deploy", site.bundle, "front")
    site.add_person_photos("Ada", 0)
    edgeface("deploy")
    people = assert_site_matches_doors(edgeface, front_door)
    assert (people["Ada"]["code"], people["Grace"]["code"]) == ("not_enrolled", "needs_liveness")
    edgeface("backup", tmp_path / "door.backup", at=front_door)
    edgeface("restore", tmp_path / "door.backup", at=front_door)
    edgeface("people", "doors")
    assert assert_site_matches_doors(edgeface, front_door)["Grace"]["code"] == "restored"


def test_site_without_doors_reports_code(edgeface, site_without_photos):
    edgeface("people", "add", "Cy", "--mode", "card")
    people = parse_records(edgeface("people", "--json"))
    assert (people["Cy"]["code"], people["Cy"]["access"]) == ("none_on_record", {})
    assert people["Ada"]["code"] is None


def test_preview_counts_expired_and_cardless_people_as_without_access(
    edgeface, site_without_photos, tmp_path
):
    edgeface("people", "add", "Cy", "--mode", "card", "--card", "42")
    (sheet := tmp_path / "members.csv").write_text(
        "name,mode,card,expires\n"
        "Ada,face,,2020-01-01\nCy,card,,\nDee,card,,\nEve,card,50,2020-01-01\nFay,card,51,\n"
    )
    output = edgeface("people", "import", sheet, "--dry-run")
    assert "gains access: Fay\nloses access: Ada, Cy\n" in output
    assert "restrictions change" not in output
