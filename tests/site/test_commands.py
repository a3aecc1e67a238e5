"""Tests of the people, group, holiday and delivery commands, on a site and on a single door."""

import io
import json
import re

import pytest

from edgeface.site.people import hash_pin
from edgeface.storage.door import access_lists

MONDAY, SATURDAY = "2030-01-07 09:00", "2030-01-12 09:00"


@pytest.mark.slow
def test_groups_holidays_and_deliveries_apply_per_door(
    edgeface, site, network, new_door, get_authorized_names, monkeypatch
):
    front, shop = (
        network.connect_door(new_door(name, door={"name": name})) for name in ("front", "shop")
    )

    def get_names_by_door(timestamp):
        return get_authorized_names(front, timestamp, "front"), get_authorized_names(
            shop, timestamp, "shop"
        )

    edgeface("group", "set", "Members", "--doors", "front", "--hours", "always", "--everyone")
    edgeface("group", "set", "Makers", "--doors", "Shop", "--hours", "Sat", "--add", "Grace")
    edgeface("people", "add", "Cy", "--mode", "card", "--card", "0042", "--groups", "makers")
    edgeface("holiday", "add", "Stocktaking", "2030-01-19", "--doors", "shop")
    edgeface("deploy", site.bundle, "front", "shop")
    assert (
        get_names_by_door(MONDAY)
        == get_names_by_door("2030-01-19 09:00")
        == ({"Grace", "Linus"}, set())
    )
    assert get_names_by_door(SATURDAY) == ({"Grace", "Linus"}, {"Cy", "Grace"})

    network.disconnect_door(shop)
    assert "NOT IN FORCE at shop" in edgeface("guest", "Grace", "--until", "2030-01-07", status=1)
    assert "shop (shop): lacks the latest revision; offline" in edgeface("people", "doors")
    network.connect_door(shop)
    monkeypatch.setattr("sys.stdin", io.StringIO("4711\n"))
    edgeface("pin", "Linus")
    assert get_names_by_door(SATURDAY) == ({"Linus"}, {"Cy"})
    assert edgeface("people", "doors").count("up to date") == 2

    pin = re.search(r"PIN (\d{8})", edgeface("delivery", "add", "Parcel", "--doors", "front"))[1]
    with front.open_database() as database:
        (parcel,) = access_lists.find_holders_by_pin(
            database, hash_pin(site.open_site().read_snapshot(), pin)
        )
    assert (
        parcel.member.once and "Parcel" in get_names_by_door(None)[0] - get_names_by_door(None)[1]
    )


@pytest.mark.slow
def test_duplicate_door_name_referenced_by_group_is_rejected(edgeface, site, network, new_door):
    for name in ("front", "back"):
        network.connect_door(new_door(name))
    edgeface("group", "set", "Members", "--doors", "door", "--hours", "always", "--everyone")
    edgeface("deploy", site.bundle, "front")
    assert "both named 'Door'" in edgeface("deploy", site.bundle, "back", status=1)
    assert list(site.open_site().read_snapshot().doors) == ["front"]


@pytest.mark.slow
def test_config_option_changes_only_that_door(edgeface, site, local_door, get_authorized_names):
    edgeface("deploy", site.bundle, "local")
    assert "Linus: recognised, but this bundle cannot check liveness" in edgeface("people")
    local_door.configure(door={"mode": "face+card"}, reader={"d0": 5, "d1": 6})
    edgeface("people", "card", "Linus", "6")
    edgeface("revoke", "Linus", at=local_door)
    assert get_authorized_names(local_door) == {"Grace"}
    assert "Linus: may enter now" in edgeface("people")
    assert "has a local revocation" in edgeface("people", "card", "Linus", "7")
    assert "Linus: revoked at local" in edgeface("people")
    assert "Linus: may enter now" in edgeface("revoke", "Linus", "--undo")
    assert get_authorized_names(local_door) == {"Grace", "Linus"}


def test_people_list_search_export_and_import(edgeface, site_without_photos, tmp_path):
    edgeface("people", "card", "josé", "0042")
    edgeface("people", "rename", "Bo", "Pat O'Brien")
    assert edgeface("people", "list", "o\u2019brien").startswith("Pat O'Brien: may enter now")
    person_json = json.loads(edgeface("people", "list", "42", "--json"))
    assert (person_json["name"], person_json["card"], person_json["from_roster"]) == (
        "José",
        "0042",
        [],
    )
    assert "did you mean 'José'" in edgeface("people", "card", "jose", "1", status=1)

    edgeface("people", "export", csv_path := tmp_path / "out.csv")
    csv_path.write_bytes(csv_path.read_bytes().replace(b"Ada,active", b"Ada,inactive"))
    assert "loses access: Ada" in edgeface("people", "import", csv_path, "--dry-run")
    assert "Ada: may enter now" in edgeface("people")
    edgeface("people", "import", csv_path)
    assert "Ada: not admitted" in edgeface("people")
    assert "change  Pat O'Brien  was Bo" in edgeface("people", "journal")


def test_omitted_option_never_widens_group_or_holiday(edgeface, site_without_photos):
    assert "--doors and --hours" in edgeface("group", "set", "Staff", "--doors", "all", status=2)
    edgeface("group", "set", "Staff", "--doors", "front", "--hours", "Sat", "--add", "Ada")
    assert "(doors: back; Sat): Ada" in edgeface("group", "set", "staff", "--doors", "back")
    edgeface("holiday", "add", "New Year", "2030-01-01")
    assert "already" in edgeface("holiday", "add", "New Year", "2031-01-01", status=2)
    assert json.loads(edgeface("holiday", "--json"))["first_day"] == "2030-01-01"


@pytest.mark.slow
def test_deploy_train_retrains_only_when_photos_change(
    edgeface, site, local_door, get_authorized_names
):
    edgeface("deploy", site.bundle, "local")
    original_bundle = site.bundle.read_bytes()
    site.write_roster("name\nGrace\n")
    assert "loses access: Linus" in edgeface("deploy", "--train")
    assert site.bundle.read_bytes() == original_bundle

    site.add_person_photos("Ada", 0)
    site.write_roster("name\nAda\n")
    (site.photo_directory / "Nobody").mkdir()
    assert "Nobody has no usable photo" in edgeface("deploy", "--train", status=1)
    assert "Grace" not in get_authorized_names(local_door)
    (site.photo_directory / "Nobody").rmdir()
    assert "installed" in edgeface("deploy", "--train")
    assert "Ada" in site.read_enrolled_people()
