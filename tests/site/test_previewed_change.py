"""Tests of changes that are previewed before they are saved, and of group membership edits."""

import pytest

from edgeface.access.access_list import Group
from edgeface.site import door_names, groups, people
from edgeface.site.group_members import add_group_members, remove_group_members
from edgeface.site.previewed_change import SiteChangedError, compute_preview
from edgeface.site.site_discovery import open_site


@pytest.fixture
def card_site(tmp_path):
    """A site with the groups Day and Night. Ada is in Day, and Bo has the groups "all"."""
    (tmp_path / "cards").mkdir()
    site = open_site(tmp_path / "cards", "test")
    groups.set_group(site, Group("Day", "all", "08:00-18:00"))
    groups.set_group(site, Group("Night", "all", "22:00-06:00"))
    people.add_person(site, "Ada", people.PersonEdit(mode="card", card="1", groups=("Day",)))
    people.add_person(site, "Bo", people.PersonEdit(mode="card", card="2", groups="all"))
    return site


def read_groups(site):
    return {
        person.name: person.access_attributes.groups
        for person in site.read_snapshot().people.values()
    }


def move_to_night_group(site):
    add_group_members(site, "night", ["Ada", "Bo", "Ada"])
    return remove_group_members(site, "day", ["Ada", "Bo"])


def test_change_with_two_transactions_is_saved_once_as_previewed(card_site):
    preview = compute_preview(card_site, card_site.read_snapshot(), move_to_night_group)
    assert read_groups(card_site) == {"Ada": ("Day",), "Bo": "all"}
    assert preview.commit(card_site) == preview.result
    assert read_groups(card_site) == {"Ada": ("Night",), "Bo": "all"}
    with pytest.raises(SiteChangedError):
        preview.commit(card_site)


@pytest.mark.parametrize(
    "change_site",
    [
        lambda site: groups.set_group(site, Group("Night", "all", "always")),
        lambda site: door_names.declare_door(site, "Vault"),
    ],
)
def test_outdated_preview_saves_nothing(card_site, change_site):
    preview = compute_preview(card_site, card_site.read_snapshot(), move_to_night_group)
    change_site(card_site)
    assert not preview.is_current(card_site.read_snapshot())
    with pytest.raises(SiteChangedError):
        preview.commit(card_site)
    assert read_groups(card_site) == {"Ada": ("Day",), "Bo": "all"}


def test_adding_unrestricted_person_to_group_keeps_their_access(card_site):
    assert not add_group_members(card_site, "Night", ["Bo"]).changes
    groups.set_group(card_site, Group("Night", "all", "22:00-06:00"), ["Bo"])
    assert read_groups(card_site)["Bo"] == "all"
