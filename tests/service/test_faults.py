import os
import queue
import time
from threading import Event

import pytest

from edgeface.access.audit_entry import create_service_entry
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.common.errors import EdgefaceError
from edgeface.config.file import load_config
from edgeface.config.schema import DoorConfig
from edgeface.service import audit_writer, clock, decision_executor, recognition_thread, repository
from edgeface.service.daemon import run_service
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase
from tests.ports import reserve_port
from tests.service import fault_injection
from tests.service.harness import wait_until


@pytest.mark.slow
def test_sigkill_leaves_door_locked_and_audit_log_complete(scene, make_door):
    relock_delays = fault_injection.inject_sigkill(
        make_door(), scene.bundle, scene.member_frames, count=4
    )
    assert len(relock_delays) >= 1


@pytest.mark.slow
def test_full_disk_denies_unlocks_that_cannot_be_logged(scene, make_door):
    assert len(fault_injection.inject_full_disk(make_door(), scene.bundle, count=1)) == 1


def test_disconnected_camera_is_reported_and_reconnected(scene, make_door, monkeypatch):
    monkeypatch.setattr("edgeface.drivers.camera.SIGNAL_TIMEOUT_SECONDS", 0.3)
    door = make_door()
    door.install_bundle(scene.bundle.read_bytes())
    door.start()
    door.set_camera_frames(door.directory / "unplugged")
    wait_until(lambda: "no such" in door.get_problems().get("camera", ""))
    door.send_request("unlock")
    wait_until(lambda: door.read_lock_pin()[:2] == (False, 1))
    door.present_face(scene.member_frames, "unlock", "recognised")


@pytest.mark.parametrize("jump_seconds", [-86_400 * 400, 86_400 * 400])
def test_clock_jump_neither_extends_unlock_nor_prunes_audit_log(
    scene, make_door, run_command, monkeypatch, jump_seconds
):
    monkeypatch.setattr(clock, "SYNC_FLAG_PATH", make_door("other").directory / "never")
    monkeypatch.setattr(clock, "is_kernel_clock_synchronized", lambda: False)
    monkeypatch.setattr("edgeface.service.audit_writer._PRUNE_INTERVAL_SECONDS", 0.0)
    door = make_door()
    door.install_bundle(scene.bundle.read_bytes())
    door.start()
    wait_until(lambda: door.send_request()["bundle"])
    run_command(door, "guest", scene.member, "--until", "2999-01-01")
    door.send_request("unlock")
    original_time = time.time
    monkeypatch.setattr(time, "time", lambda: original_time() + jump_seconds)
    wait_until(lambda: not door.read_lock_pin().active)
    door.present_face(scene.member_frames, "deny", "clock is not trusted")
    assert door.list_audit_entries()[0].number == 1


def test_clock_is_trusted_after_network_synchronization(tmp_path, monkeypatch):
    sync_flag_path = tmp_path / "synchronized"
    monkeypatch.setattr(clock, "SYNC_FLAG_PATH", sync_flag_path)
    monkeypatch.setattr(clock, "is_kernel_clock_synchronized", lambda: False)
    wall_clock = clock.WallClock(DoorConfig())
    assert wall_clock.get_local_time() is None
    sync_flag_path.touch()
    assert wall_clock.is_trusted()
    future_time = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: future_time)
    assert not wall_clock.is_trusted()
    os.utime(sync_flag_path, (future_time, future_time))
    assert wall_clock.is_trusted()


def test_only_exit_button_unlocks_while_database_is_locked(make_door, chip, monkeypatch):
    monkeypatch.setattr("edgeface.service.repository._BUSY_TIMEOUT_SECONDS", 0.01)
    door = make_door(gpio={"exit_button": 27}).start()
    with door.open_database() as database, database.open_transaction():
        with pytest.raises(EdgefaceError, match=DecisionReason.NO_RECORDS):
            door.send_request("unlock")
        assert door.read_lock_pin().activation_count == 0
        chip.drive_input(27, low=True)
        wait_until(lambda: door.read_lock_pin().activation_count)
    door.wait_for_entry("unlock", "exit button")
    assert len(door.list_audit_entries("unlock")) == 1


def test_expired_unlock_decision_is_denied(make_door, monkeypatch):
    monkeypatch.setattr(decision_executor, "MAX_DECISION_AGE_SECONDS", 0.0)
    with pytest.raises(EdgefaceError, match=DecisionReason.LATE):
        make_door().start().send_request("unlock")


def test_unlock_is_denied_after_slow_audit_commit(make_door, monkeypatch):
    original_commit = audit_writer.AuditLogWriter.commit_decision

    def commit_after_delay(*arguments):
        monkeypatch.setattr(decision_executor, "MAX_DECISION_AGE_SECONDS", 0.0)
        return original_commit(*arguments)

    monkeypatch.setattr(audit_writer.AuditLogWriter, "commit_decision", commit_after_delay)
    door = make_door().start()
    with pytest.raises(EdgefaceError, match=DecisionReason.LATE):
        door.send_request("unlock")
    assert door.read_lock_pin().activation_count == 0


def test_denial_is_flushed_to_disk(tmp_path):
    door_repository = repository.DoorRepository(tmp_path, clock.WallClock(DoorConfig()))
    with door_repository.database as database:
        denial = AccessDecision(0.0, DecisionAction.DENY, DecisionReason.WRONG_PIN)
        assert audit_writer.AuditLogWriter(door_repository, 90).log_decision(denial)
        assert database.query_scalar("PRAGMA synchronous") == 2  # FULL


def test_audit_backlog_overflow_logs_lost_entry_count(tmp_path, monkeypatch):
    monkeypatch.setattr(audit_writer, "_MAX_BACKLOG_ENTRIES", 2)
    monkeypatch.setattr(repository, "_BUSY_TIMEOUT_SECONDS", 0)
    door_repository = repository.DoorRepository(tmp_path, clock.WallClock(DoorConfig()))
    with door_repository.database as database, DoorDatabase(tmp_path) as blocking_database:
        writer = audit_writer.AuditLogWriter(door_repository, 90)
        with blocking_database.open_transaction():
            for reason in "abcde":
                writer.log_record(create_service_entry("alarm", reason))
        assert writer.flush_backlog()
        assert [entry.reason[:19] for entry in audit.query_entries(database)] == [
            *"ab",
            "3 entries were lost",
        ]


def test_undecodable_frames_are_reported_as_camera_problem(scene, make_door, tmp_path):
    door = make_door()
    door.install_bundle(scene.bundle.read_bytes())
    (tmp_path / "invalid").mkdir()
    for name in ("0.jpg", "1.jpg"):
        (tmp_path / "invalid" / name).write_bytes(b"invalid JPEG")
    door.start().set_camera_frames(tmp_path / "invalid")
    wait_until(lambda: "not an image" in door.get_problems().get("camera", ""))
    door.set_camera_frames(None)
    wait_until(lambda: "camera" not in door.get_problems())


def test_hung_recognition_thread_terminates_service(make_door, monkeypatch):
    release = queue.SimpleQueue()
    monkeypatch.setattr(recognition_thread, "HANG_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(recognition_thread, "_JOIN_TIMEOUT_SECONDS", 0.0)
    monkeypatch.setattr(
        recognition_thread.RecognitionThread, "_process_frame", lambda *_: release.get()
    )
    with pytest.raises(EdgefaceError, match=r"recognition thread .* unresponsive"):
        run_service(load_config(make_door().config_path), lambda: False)
    release.put(None)


def test_exit_button_unlocks_while_disk_io_is_blocked(make_door, chip, monkeypatch):
    door, stalled, release = make_door(gpio={"exit_button": 27}).start(), Event(), Event()
    monkeypatch.setattr(
        audit_writer.AuditLogWriter,
        "flush_backlog_and_prune_log",
        lambda *_: (stalled.set(), release.wait()),
    )
    try:
        stalled.wait()
        chip.drive_input(27, low=True)
        wait_until(lambda: door.read_lock_pin()[:2] == (False, 1))
    finally:
        release.set()
    door.wait_for_entry("unlock", "exit button")


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 1000])
@pytest.mark.slow
def test_only_exit_button_unlocks_with_missing_or_corrupt_database(
    scene, make_door, chip, run_command, broker, content
):
    door = make_door(
        gpio={"exit_button": 27},
        mqtt={"host": "127.0.0.1", "port": broker.port},
        web={"port": reserve_port()},
    )
    door.install_bundle(scene.bundle.read_bytes())
    door.start().stop()
    database_path = door.state_dir / "door.db"
    database_path.unlink() if content is None else database_path.write_bytes(content)
    door.set_camera_frames(scene.member_frames)
    door.start()
    assert "edgeface restore" in " ".join(door.get_problems().values())
    run_command(door, "status", "--check", expected_status=1)
    assert "unlock denied" in run_command(door, "unlock", expected_status=1)
    wait_until(lambda: door.send_request()["frames"] > 15)
    assert door.read_lock_pin().activation_count == 0
    chip.drive_input(27, low=True)
    wait_until(lambda: door.read_lock_pin().activation_count)


def test_unsaved_lockdown_applies_and_is_saved_on_retry(make_door, run_command, monkeypatch):
    monkeypatch.setattr(repository, "_BUSY_TIMEOUT_SECONDS", 0.01)
    door = make_door().start()
    with door.open_database() as database, database.open_transaction():
        assert "a restart would end it" in run_command(door, "lockdown", expected_status=1)
        assert door.send_request()["lockdown"]
    door.wait_for_entry("lockdown")


@pytest.mark.parametrize(
    "sections",
    [
        {"lock": {"driver": "relay", "pin": 17, "active_low": False}},
        {"lock": {"driver": "panel"}, "wiegand": {"d0": 5, "d1": 6}},
        {"lock": {"driver": "hub"}, "mqtt": {"host": "127.0.0.1", "port": reserve_port()}},
    ],
)
def test_recording_source_is_rejected_with_real_lock(scene, make_door, chip, run_command, sections):
    door = make_door(**sections)
    assert "recording" in run_command(
        door, "run", "--camera", scene.member_frames, expected_status=2
    )
    door.configure(**sections, camera={"source": scene.member_frames})
    assert "recording" in run_command(door, "run", expected_status=2)
    assert chip.transitions == []
