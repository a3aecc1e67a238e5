import signal

import pytest
from msgspec.structs import replace

from edgeface.bundle.archive import read_bundle
from edgeface.config.file import load_config
from edgeface.service import simulation
from edgeface.service.control_socket import is_service_running
from edgeface.storage.door import access_lists, revision_ordering
from edgeface.storage.door.database import DoorDatabase
from tests.service.harness import wait_until


def start_simulation(door, bundle_path):
    door.spawn(bundle_path, "--no-liveness")
    wait_until(lambda: is_service_running(door.state_dir / "simulation"))


@pytest.mark.slow
def test_commands_reach_simulation_while_it_runs_and_afterwards(scene, make_door, run_command):
    door = make_door()
    start_simulation(door, scene.bundle)
    assert "locked" in run_command(door, "status")
    run_command(door, "unlock")
    run_command(door, "lock")
    run_command(door, "revoke", scene.member)
    door.stop()
    assert scene.member in run_command(door, "log", "--action", "revoke")
    assert not (door.state_dir / "door.db").exists()


@pytest.mark.slow
def test_simulation_does_not_change_provisioned_door(scene, make_door, run_command):
    door = make_door()
    door.install_bundle(scene.bundle.read_bytes())
    run_command(door, "revoke", scene.member)
    entries_before = door.list_audit_entries()
    start_simulation(door, scene.bundle)
    run_command(door, "revoke", "--undo", scene.member)
    door.stop(signal.SIGKILL)  # leaves a stale control socket
    assert door.list_audit_entries() == entries_before
    assert "access revoked" in run_command(door, "status", "--people")


def test_door_with_real_lock_is_selected_over_simulation(make_door):
    door = make_door(lock={"driver": "relay", "pin": 17, "active_low": False})
    DoorDatabase(door.state_dir / "simulation").close()
    assert (
        simulation.select_active_config(load_config(door.config_path)).state_dir == door.state_dir
    )


def test_simulation_does_not_publish_as_provisioned_door(scene, make_door):
    door = make_door(mqtt={"host": "127.0.0.1"})
    door.install_bundle(scene.bundle.read_bytes())
    assert simulation.build_simulation_config(load_config(door.config_path)).mqtt is None


def test_simulated_list_grants_no_access_and_accepts_any_deployment(scene, tmp_path):
    access_list = read_bundle(scene.bundle).manifest.access
    with DoorDatabase(tmp_path) as db:
        access_lists.replace_access_list(db, access_list, "service")
        db.set_setting("trial", "yes")
    with DoorDatabase(tmp_path) as db:
        assert not db.has_data_loss()
        assert {person.member.status for person in access_lists.list_people(db)} == {"unlisted"}
        for offered_list in (access_list, replace(access_list, site="f" * 16)):
            relation = revision_ordering.compare_revision(db, offered_list)
            assert relation is revision_ordering.RevisionRelation.NEWER
        access_lists.replace_access_list(db, access_list, "test")
    with DoorDatabase(tmp_path) as db:
        assert access_lists.resolve_person(db, scene.member).member.status == "active"
