from datetime import date
from unittest.mock import Mock

import pytest

from edgeface.bundle.slots import SlotManager
from edgeface.provision import updates
from edgeface.recognition.pipeline import RecognitionPipeline
from edgeface.service import bundle_source, hardware, recognition_thread
from tests.bundle.helpers import repack_bundle
from tests.service.harness import wait_until


@pytest.fixture
def door(scene, make_door):
    door = make_door()
    door.initial_slot = door.install_bundle(scene.bundle.read_bytes())
    door.start()
    wait_until(lambda: not SlotManager(door.state_dir).read_index().pending)
    return door


def is_running_slot(door, slot):
    return (door.send_request()["bundle"] or {}).get("release") == slot.release


@pytest.mark.slow
def test_rollback_reloads_bundle_and_keeps_access_list(scene, door, run_command):
    slot = door.install_bundle(
        repack_bundle(scene.bundle, scene.key, revision_offset=1, last_day=date(2001, 1, 1))
    )
    wait_until(
        lambda: is_running_slot(door, slot) and not SlotManager(door.state_dir).read_index().pending
    )
    door.present_face(scene.member_frames, "deny", "expired")
    assert "access rights are unchanged" in run_command(door, "rollback")
    wait_until(lambda: is_running_slot(door, door.initial_slot))
    door.present_face(scene.member_frames, "deny", "expired")
    assert len(door.list_audit_entries("start")) == 1


def test_invalid_bundles_are_rejected_and_service_keeps_running(
    scene, door, signing_key, run_command, tmp_path
):
    valid_content = scene.bundle.read_bytes()
    for content, expected_error in (
        (valid_content[:-9] + bytes([valid_content[-9] ^ 1]) + valid_content[-8:], "tampered"),
        (valid_content[valid_content.index(b"PK\3\4") :], "not a signed"),
        (repack_bundle(scene.bundle, signing_key, revision_offset=1), "not trusted"),
    ):
        (tmp_path / "bad").write_bytes(content)
        assert expected_error in run_command(door, "install", tmp_path / "bad", expected_status=1)
    assert is_running_slot(door, door.initial_slot)
    door.present_face(scene.member_frames, "unlock")


def test_bundle_that_fails_to_load_is_rolled_back(scene, door):
    door.install_bundle(
        repack_bundle(
            scene.bundle, scene.key, revision_offset=1, transform_network=lambda _: b"no network"
        )
    )
    door.wait_for_entry("rollback", "rolled back")
    assert SlotManager(door.state_dir).read_index().current == door.initial_slot
    door.present_face(scene.member_frames, "unlock")


@pytest.mark.slow
def test_bundle_that_fails_on_frames_is_rolled_back(scene, door, monkeypatch):
    class FailingPipeline(RecognitionPipeline):
        def process_frame(self, frame, timestamp):
            monkeypatch.setattr(recognition_thread, "RecognitionPipeline", RecognitionPipeline)
            raise ValueError("shapes differ")

    monkeypatch.setattr(recognition_thread, "RecognitionPipeline", FailingPipeline)
    monkeypatch.setattr("edgeface.service.bundle_source.CONFIRMATION_SECONDS", 30)
    door.install_bundle(repack_bundle(scene.bundle, scene.key, revision_offset=1))
    door.wait_for_entry("rollback", "shapes differ")
    wait_until(lambda: is_running_slot(door, door.initial_slot))


@pytest.mark.slow
def test_bundle_stays_pending_until_frames_are_processed(
    scene, door, run_command, tmp_path, monkeypatch
):
    monkeypatch.setattr(updates, "CAMERA_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(bundle_source, "_FIRST_FRAME_TIMEOUT_SECONDS", 0.3)
    door.set_camera_frames(tmp_path / "unplugged")
    wait_until(lambda: "camera" in door.get_problems())
    (tmp_path / "new").write_bytes(repack_bundle(scene.bundle, scene.key, revision_offset=1))
    assert "loaded, pending confirmation" in run_command(door, "install", tmp_path / "new")
    # Restarts without camera frames do not count towards a rollback.
    wait_until(lambda: SlotManager(door.state_dir).read_index().start_count == 0)
    assert SlotManager(door.state_dir).read_index().pending
    door.set_camera_frames(None)
    wait_until(lambda: not SlotManager(door.state_dir).read_index().pending)
    assert SlotManager(door.state_dir).read_index().previous == door.initial_slot


def test_rollback_skips_bundle_with_untrusted_key(scene, door, signing_key):
    door.install_bundle(
        repack_bundle(
            scene.bundle, signing_key, revision_offset=1, transform_network=lambda _: b"no network"
        )
    )
    door.wait_for_entry("rollback", "rolled back")
    assert SlotManager(door.state_dir).read_index().current is None


def test_bundle_is_reloaded_after_transient_io_error(door, monkeypatch):
    monkeypatch.setattr("edgeface.service.bundle_source._RETRY_SECONDS", 0.1)
    with monkeypatch.context() as patch:
        patch.setattr(
            SlotManager, "get_change_token", Mock(side_effect=OSError("input/output error"))
        )
        wait_until(lambda: door.send_request()["bundle"] is None)
    wait_until(lambda: is_running_slot(door, door.initial_slot))


def test_deleted_bundle_is_unloaded_immediately(door):
    SlotManager(door.state_dir).delete_slot(door.initial_slot)
    wait_until(lambda: door.send_request()["bundle"] is None)
    assert "no bundle is installed" in door.get_problems()["bundle"]


def test_camera_opens_before_first_bundle_load(scene, make_door, monkeypatch):
    calls = Mock()
    for owner, name in ((hardware, "open_camera"), (bundle_source, "Recognizer")):
        calls.attach_mock(Mock(wraps=getattr(owner, name)), name)
        monkeypatch.setattr(owner, name, getattr(calls, name))
    door = make_door()
    door.install_bundle(scene.bundle.read_bytes())
    door.start()
    assert [name for name, *_ in calls.mock_calls] == ["open_camera", "Recognizer"]
