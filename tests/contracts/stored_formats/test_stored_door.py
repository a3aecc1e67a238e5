"""A door's state directory: door.db, the installed bundles, their index and the trusted keys."""

import re
import shutil

import cv2
import pytest

import edgeface
from edgeface.access.card_formats import encode_card_frame
from edgeface.access.passcodes import verify_passcode
from edgeface.bundle.trust import is_endorsed
from edgeface.cli.main import main
from edgeface.drivers.fake import FakeChip
from edgeface.storage.door import access_lists, revoked_faces
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.door.identity import load_door_key, read_endorsement
from tests.contracts.stored_formats.support import (
    DEFAULT_TIME,
    assert_matches_snapshot,
    derive_public_key_hex,
    get_denial_codes,
    requires_linux,
    set_clock,
)
from tests.ports import reserve_port
from tests.service.harness import DoorHarness, encode_pin_frames, send_wiegand_frames, wait_until
from tests.site.door_queries import set_configured_name
from tests.site.in_process_doors import use_in_process_doors
from tests.support import run_json_command
from tests.web.harness import HttpFormClient

pytestmark = requires_linux

DOOR_NAMES = ("front", "workshop", "restored")
CURRENT_RELEASE, PREVIOUS_RELEASE = 4021092009855, 4021092007806
# Who is granted access, by door and time. Workshop's time zone is Europe/Berlin.
GRANTED_NAMES = {
    "front": {
        "2097-06-03T09:30Z": "Ada, Cy, José O'Neil, Kim, Oli",
        "2097-06-03T11:00Z": "Ada, Bea, Cleaner, Cy, José O'Neil, Kim, Oli, Parcel 18",
        "2097-06-03T16:30Z": "Ada, Cy, Kim, Oli, Parcel 18",
        "2097-06-08T11:00Z": "Ada, Bea, Kim, Max Roe, Parcel 18",  # Saturday
        "2097-06-09T11:00Z": "Ada, Kim, Max Roe, Parcel 18",  # Sunday, Open day
        "2097-06-10T11:00Z": "Ada",  # Half day
        "2097-12-25T11:00Z": "Ada",  # Winter break
        "2099-01-05T11:00Z": "Ada, Cy, José O'Neil, Kim",
    },
    "workshop": {
        "2097-06-03T11:00Z": "Ada, Kim, Oli, Parcel 17",
        "2097-06-08T08:30Z": "Ada, Bea, José O'Neil, Kim, Max Roe, Oli, Parcel 17",  # Saturday
        "2097-06-09T11:00Z": "Ada, José O'Neil, Kim, Max Roe, Oli, Parcel 17",  # Open day
        "2098-01-06T09:00Z": "Ada, Cleaner, Kim, Lou, Oli",
    },
}


def get_config_path(fixture_root, door_name):
    return fixture_root / "doors" / door_name / "door.toml"


def run_at_door(config_path, *arguments):
    return main([*map(str, arguments), "--config", str(config_path)])


@pytest.fixture
def start_door(fixture_root, tmp_path, monkeypatch):
    """Start the service on a fixture's state directory, with a fake GPIO chip as `door.chip`."""
    set_clock(monkeypatch, DEFAULT_TIME)
    door = DoorHarness(
        tmp_path / "door",
        door={"name": "Front", "mode": "face+card-or-pin", "timezone": "UTC"},
        reader={"d0": 23, "d1": 24, "without_face": ["card", "pin"], "wait_seconds": 1},
        web={"port": (port := reserve_port())},
    )
    door.chip, door.port = FakeChip(), port
    monkeypatch.setattr("edgeface.service.hardware.open_chip", lambda _: door.chip)

    def start_service(door_name):
        shutil.copytree(fixture_root / "doors" / door_name / "state", door.state_dir)
        door.start()
        wait_until(lambda: door.send_request()["bundle"])
        return door

    yield start_service
    door.stop()


@pytest.mark.parametrize("door_name", DOOR_NAMES)
def test_status_reports_stored_people(fixture_root, capsys, monkeypatch, door_name):
    set_clock(monkeypatch, DEFAULT_TIME)
    config_path = get_config_path(fixture_root, door_name)
    people = run_json_command(capsys, "status", "--people", "--config", config_path)
    assert_matches_snapshot(people, f"{door_name}-people")


@pytest.mark.parametrize("door_name", DOOR_NAMES)
def test_audit_log_is_complete_and_verifies(fixture_root, capsys, door_name):
    config_path = get_config_path(fixture_root, door_name)
    entries = run_json_command(capsys, "log", "--last", 1000, "--config", config_path)
    assert_matches_snapshot(entries, f"{door_name}-log")
    assert run_at_door(config_path, "log", "--verify") == 0


def test_log_snapshot_is_kept_unless_its_subject_was_erased(fixture_root, tmp_path, capsys):
    config_path = get_config_path(fixture_root, "front")
    entries = run_json_command(capsys, "log", "--action", "unlock", "--config", config_path)
    numbers = {entry["code"]: entry["number"] for entry in entries}
    assert run_at_door(config_path, "log", "--picture", numbers["face_and_pin"]) == 0
    saved_path = tmp_path / f"{numbers['face_and_pin']}.jpg"
    assert saved_path.read_bytes() == (fixture_root / "probes/snapshot.jpg").read_bytes()
    assert run_at_door(config_path, "log", "--picture", numbers["face_and_card"]) == 1


def test_stored_rules_survive_renames(fixture_root, capsys, monkeypatch):
    """The doors are renamed in door.toml before the migrated site has ever contacted them."""
    set_clock(monkeypatch, DEFAULT_TIME)
    assert run_at_door(get_config_path(fixture_root, "workshop"), "lockdown", "--undo") == 0
    for door_name in GRANTED_NAMES:
        config_path = get_config_path(fixture_root, door_name)
        config_path.write_text(
            config_path.read_text().replace(f'"{door_name.title()}"', f'"New {door_name}"')
        )
    with use_in_process_doors(fixture_root / "doors"):
        options = "--photos", str(fixture_root / "site/photos")
        assert main(["group", "rename", "Makers", "Crafts", *options]) == 0
    doors = run_json_command(capsys, "door", *options)
    assert [door["name"] for door in doors] == ["New front", "New workshop"]
    for door_name, names_by_time in GRANTED_NAMES.items():
        for iso_time, expected_names in names_by_time.items():
            set_clock(monkeypatch, iso_time)
            codes = get_denial_codes(capsys, get_config_path(fixture_root, door_name))
            granted_names = {name for name, code in codes.items() if code is None}
            # The site restricts this one-time PIN to one door.
            assert granted_names - {"Parcel 17"} == set(expected_names.split(", ")) - {"Parcel 17"}


@pytest.mark.slow
def test_stored_rules_survive_rename_before_first_deploy(start_door, capsys, monkeypatch):
    (door := start_door("front")).stop()
    set_configured_name(door, "Main")
    for iso_time, expected_names in GRANTED_NAMES["front"].items():
        set_clock(monkeypatch, iso_time)
        codes = get_denial_codes(capsys, door.config_path)
        granted_names = sorted(name for name, code in codes.items() if code is None)
        assert granted_names == expected_names.split(", "), iso_time


@pytest.mark.parametrize("door_name", GRANTED_NAMES)
def test_access_decisions_are_unchanged(fixture_root, capsys, monkeypatch, door_name):
    config_path = get_config_path(fixture_root, door_name)
    if door_name == "workshop":
        assert run_at_door(config_path, "lockdown", "--undo") == 0
    codes_by_time = {}
    for iso_time, expected_names in GRANTED_NAMES[door_name].items():
        set_clock(monkeypatch, iso_time)
        codes = codes_by_time[iso_time] = get_denial_codes(capsys, config_path)
        granted_names = sorted(name for name, code in codes.items() if code is None)
        assert granted_names == expected_names.split(", "), iso_time
    assert_matches_snapshot(codes_by_time, f"{door_name}-decisions")


@pytest.mark.parametrize(
    ("door_name", "expected_code"), [("workshop", "lockdown"), ("restored", "restored")]
)
def test_door_wide_denial_persists(fixture_root, capsys, door_name, expected_code):
    codes = get_denial_codes(capsys, get_config_path(fixture_root, door_name))
    assert set(codes.values()) == {expected_code}


@pytest.mark.parametrize(
    ("door_name", "key_labels"), [("front", ["signing", "spare"]), ("workshop", ["signing"])]
)
def test_trusted_keys_are_kept(fixture_root, capsys, door_name, key_labels):
    assert run_at_door(get_config_path(fixture_root, door_name), "trust") == 0
    listed_keys = re.findall("[0-9a-f]{64}", capsys.readouterr().out)
    assert sorted(listed_keys) == sorted(map(derive_public_key_hex, key_labels))


def test_door_key_and_endorsement_are_kept(fixture_root):
    with DoorDatabase(fixture_root / "doors/front/state") as db:
        public_key = load_door_key(db).public_key().public_bytes_raw()
        endorsement = read_endorsement(db)
    assert public_key.hex() == derive_public_key_hex("front")
    assert is_endorsed(public_key, endorsement, [bytes.fromhex(derive_public_key_hex("signing"))])


def test_revoked_template_matches_after_leaving_bundle(fixture_root):
    recognizer = edgeface.load(fixture_root / "site/door.edgeface")
    matches = {}
    with DoorDatabase(fixture_root / "doors/front/state") as db:
        for name in ("Ada", "Dan"):
            pixels = cv2.imread(str(fixture_root / "probes" / f"{name}.png"))
            embedding, _ = recognizer.match_sample(
                *recognizer.face_pipeline.extract_samples(pixels, True)
            )
            matches[name] = (
                revoked_faces.match_revoked_face(db, recognizer.manifest, embedding) is not None
            )
    assert matches == {"Ada": False, "Dan": True}


def test_retrained_bundle_installs_without_changing_decisions(fixture_root, capsys, monkeypatch):
    set_clock(monkeypatch, DEFAULT_TIME)
    config_path = get_config_path(fixture_root, "front")
    expected = get_denial_codes(capsys, config_path)
    assert main(["train", str(fixture_root / "site/photos")]) == 0
    assert run_at_door(config_path, "install", fixture_root / "site/door.edgeface") == 0
    assert get_denial_codes(capsys, config_path) == expected


def test_bundle_of_another_site_is_rejected(fixture_root):
    bundle_path = fixture_root / "roster-site/door.edgeface"
    assert run_at_door(get_config_path(fixture_root, "front"), "install", bundle_path) == 1


def test_rollback_selects_previous_slot(fixture_root, start_door, capsys):
    assert run_at_door(get_config_path(fixture_root, "front"), "rollback") == 0
    (status,) = run_json_command(capsys, "status", "--config", start_door("front").config_path)
    assert status["bundle"]["release"] == PREVIOUS_RELEASE


def test_rolled_back_door_starts_in_lockdown(start_door, capsys):
    (status,) = run_json_command(capsys, "status", "--config", start_door("workshop").config_path)
    assert (status["bundle"]["release"], status["lockdown"]) == (PREVIOUS_RELEASE, True)


def test_service_restores_current_slot_lockout_and_web_password(start_door, capsys):
    door = start_door("front")
    (status,) = run_json_command(capsys, "status", "--config", door.config_path)
    assert (status["bundle"]["release"], status["lockdown"]) == (CURRENT_RELEASE, False)
    assert get_denial_codes(capsys, door.config_path)["Cy"] == "locked_out"
    assert (
        HttpFormClient(door.port).send("/login", {"password": "door page password"}).status == 303
    )


@pytest.mark.slow
def test_stored_cards_and_pins_give_same_decisions(start_door, capsys):
    door = start_door("front")

    def list_decisions():
        filters = ("--action", "unlock", "--action", "deny")
        return run_json_command(capsys, "log", *filters, "--config", door.config_path)

    def present_credential(frames):
        previous_count = len(list_decisions())
        send_wiegand_frames(door.chip, frames)
        entry = wait_until(lambda: list_decisions()[previous_count:])[0]
        return entry["action"], entry["code"], entry["person"]

    assert present_credential([encode_card_frame("778899", 26)]) == (
        "unlock",
        "card",
        "José O'Neil",
    )
    assert present_credential([encode_card_frame("8008", 26)]) == ("deny", "revoked", "Ned")
    # This card's holder was erased.
    assert present_credential([encode_card_frame("5005", 26)]) == ("deny", "unknown_card", None)
    assert present_credential(encode_pin_frames("135790")) == ("unlock", "pin", "Kim")
    assert present_credential(encode_pin_frames("11110001")) == ("deny", "used_up", "Parcel 17")
    assert present_credential(encode_pin_frames("11110002")) == ("unlock", "pin", "Parcel 18")
    assert present_credential(encode_pin_frames("11110002")) == ("deny", "used_up", "Parcel 18")
    assert present_credential(encode_pin_frames("11110003")) == ("unlock", "pin", "Cleaner")
    # This PIN's delivery was cancelled.
    assert present_credential(encode_pin_frames("11110004")) == ("deny", "wrong_pin", None)


@pytest.mark.parametrize(("name", "pin"), [("Ada", "2468"), ("Bea", "1357")], ids=["site", "door"])
def test_second_factor_pin_matches_stored_hash(fixture_root, name, pin):
    with DoorDatabase(fixture_root / "doors/front/state") as db:
        assert verify_passcode(pin, access_lists.resolve_person(db, name).pin)
