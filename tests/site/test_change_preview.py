"""Tests of the change preview: each person and door, before and after, and the changed field."""

import pytest

from edgeface.site import people
from edgeface.site.access_evaluation import preview_change
from tests.site.door_queries import read_codes


@pytest.fixture
def doors(edgeface, add_door):
    doors = add_door("front"), add_door("back")
    edgeface("group", "set", "Makers", "--doors", "front", "--hours", "always", "--everyone")
    return doors


@pytest.mark.parametrize(
    ("command", "expected_line"),
    [
        (
            "people set Ada --expires 2020-01-01",
            "Ada at front: may enter now -> access expired (expires: none -> 2020-01-01)",
        ),
        (
            "people card Ada 12345",
            "Ada at front: may enter now (card: none -> set)",
        ),
        (
            "group set Makers --doors front,back",
            "Ada, Bo, José at back: no access to this door -> may enter now "
            "(group Makers: not this door -> always)",
        ),
        (
            "holiday add Works 2001-01-01 2999-01-01",
            "Ada, Bo, José at front: may enter now -> outside holiday schedule "
            "(holiday Works: none -> 2001-01-01 to 2999-01-01 closed)",
        ),
    ],
)
def test_dry_run_output_matches_applied_change(
    edgeface, doors, site_without_photos, command, expected_line
):
    snapshot = site_without_photos.read_snapshot()
    preview = edgeface(*command.split(), "--dry-run")
    assert site_without_photos.read_snapshot() == snapshot
    assert [line for line in preview.splitlines() if line.startswith(" ")] == [f"  {expected_line}"]
    assert preview in edgeface(*command.split())


def test_preview_applies_door_overrides_and_renames_no_directory(
    edgeface, doors, site_without_photos
):
    edgeface("schedule", "Ada", "always", at=doors[0])
    edgeface("revoke", "Bo", at=doors[0])
    edgeface("people", "doors")

    def edit_people(site):
        people.update_person(site, "Ada", people.PersonEdit(name="Ada King", schedule="never"))
        people.update_person(site, "Bo", people.PersonEdit(card="7"))

    changes = preview_change(site_without_photos, edit_people).changes
    assert (site_without_photos.photo_directory / "Ada").is_dir()
    assert [(change.name, change.doors, change.after.name) for change in changes] == [
        ("Ada King", ("front",), "OUTSIDE_HOURS"),
        ("Bo", ("front",), "REVOKED"),
    ]
    edit_people(site_without_photos)
    edgeface("deploy")
    assert read_codes(edgeface, doors[0]) == {
        "Ada King": "outside_hours",
        "Bo": "revoked",
        "José": None,
    }
