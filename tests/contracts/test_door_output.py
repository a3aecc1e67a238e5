"""The output and the files of the commands that act on a door."""

import csv
import json
import re
import shutil
import subprocess
import sys
import zipfile
from typing import get_args, get_type_hints

import pytest

from edgeface.provision import doctor
from edgeface.provision.checks.results import CheckResult
from edgeface.service.messages import Status
from tests.contracts.commands import run_command, run_json_command
from tests.contracts.golden_files import assert_matches_golden, describe_json
from tests.contracts.sample_site import MEMBER, RESTRICTED_MEMBER, requires_linux, use_home
from tests.contracts.type_schemas import describe_type
from tests.service.harness import DoorHarness

pytestmark = requires_linux


@pytest.fixture
def site_directory(sample_site, tmp_path):
    """A copy of the sample site, which is also the home of the commands."""
    directory = shutil.copytree(sample_site.directory, tmp_path / "site")
    shutil.rmtree(directory / "home/sites")  # it refers to the original's photos
    with use_home(directory):
        yield directory


@pytest.fixture
def door(sample_site, tmp_path):
    """A stopped door with the sample bundle installed."""
    door = DoorHarness(tmp_path / "door")
    door.install_bundle(sample_site.bundle.read_bytes())
    yield door
    door.stop()


def list_files(directory):
    """Return the paths under `directory`, with `*` for each digest and no SQLite side files."""
    paths = {path.relative_to(directory).as_posix() for path in directory.rglob("*")}
    return {
        re.sub("[0-9a-f]{16,}", "*", path) for path in paths if not path.endswith(("-wal", "-shm"))
    }


def test_status_json_is_unchanged(door):
    door.start()
    records = run_json_command("status", "--config", door.config_path)
    # The type supplies the optional fields and values that this door does not show.
    description = {"declared": describe_type(Status), "printed": set(records[0])}
    assert_matches_golden("json_output/status", description)


def test_status_people_json_is_unchanged(door):
    door.configure(reader={"d0": 5, "d1": 6, "without_face": ["card", "pin"]})
    run_command("schedule", MEMBER, "Mon-Fri", "--config", door.config_path)
    records = run_json_command("status", "--people", "--config", door.config_path)
    enumerated = "groups", "mode", "limits[].kind", "limits[].source"
    description = describe_json(records, enumerated=enumerated)
    assert_matches_golden("json_output/status_people", description)


def test_log_json_and_csv_are_unchanged(door):
    run_command("revoke", MEMBER, "--note", "any note", "--config", door.config_path)
    run_command("lockdown", "--config", door.config_path)
    records = run_json_command("log", "--config", door.config_path)
    assert_matches_golden("json_output/log", describe_json(records, enumerated=["action", "code"]))
    output = run_command("log", "--csv", "--config", door.config_path)
    assert_matches_golden("csv_output/log", next(csv.reader(output.splitlines())))


def test_doctor_json_is_unchanged(tmp_path):
    (tmp_path / "door.toml").write_text("invalid")
    records = run_json_command("doctor", "--config", tmp_path / "door.toml", expected_statuses=[1])
    # The other checks depend on the host, so their names come from the table of checks.
    level_type, *_ = get_type_hints(CheckResult).values()
    assert_matches_golden(
        "json_output/doctor",
        {
            "fields": describe_json(records, enumerated=["check", "level"]),
            "checks": set(doctor._CHECKS),
            "levels": set(get_args(level_type)),
        },
    )


def test_run_json_is_unchanged(door, sample_site):
    # In a subprocess, because `run` installs signal and exit handlers.
    options = "--config", door.config_path, "--camera", sample_site.member_clip, "--no-liveness"
    command = [sys.executable, "-m", "edgeface", "run", "--json", *options]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    records = [json.loads(line) for line in output.splitlines()]
    assert "unlock" in {record["action"] for record in records}
    assert_matches_golden("json_output/run", {key for record in records for key in record})


@pytest.mark.slow
def test_deploy_and_erase_json_and_their_files_are_unchanged(site_directory, tmp_path, monkeypatch):
    door = DoorHarness(tmp_path / "door")
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    site_option = "--photos", site_directory / "photos"
    run_command("trust", run_command("key").strip())
    records = run_json_command("deploy", site_directory / "door.edgeface", "local", *site_option)
    assert_matches_golden("json_output/deploy", describe_json(records))
    layout = {
        "door state": list_files(tmp_path / "door/state"),
        "home": {
            path for path in list_files(site_directory / "home") if not path.startswith("cache/")
        },
        "photos": {
            path.replace(MEMBER, "PERSON")
            for path in list_files(site_directory / "photos")
            if path.startswith((".", f"{MEMBER}/."))
        },
        "beside the bundle": {path.name for path in site_directory.glob("door.*")},
    }
    assert_matches_golden("directory_layout", layout)
    records = run_json_command("erase", RESTRICTED_MEMBER, "--delete-photos", *site_option)
    assert_matches_golden("json_output/erase", describe_json(records))


def test_file_signatures_are_unchanged(door, sample_site, tmp_path):
    with use_home(sample_site.directory):
        run_command("backup", tmp_path / "door.backup", "--config", door.config_path)
        run_command("key", "backup", tmp_path / "key.backup")
    assert (tmp_path / "door.backup").read_bytes().startswith(b"edgeface vault 2 door\n")
    assert (tmp_path / "key.backup").read_bytes().startswith(b"edgeface vault 2 signing key\n")
    assert sample_site.bundle.read_bytes().startswith(b"EDGEFACE")
    with zipfile.ZipFile(sample_site.bundle) as archive:
        assert archive.namelist() == ["manifest.json", "arrays.bin"]
