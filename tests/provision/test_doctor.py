import json
import threading

import cv2
import numpy as np
import pytest

from edgeface.access.card_formats import encode_card_frame
from edgeface.bundle.slots import SlotManager
from edgeface.service import clock
from edgeface.vision.frame import encode_jpeg
from edgeface.vision.synthetic_frames import write_clip
from tests.ports import reserve_port
from tests.recognition.encoded_video import write_noisy_stream
from tests.service.harness import send_wiegand_frames, wait_until


@pytest.fixture
def run_doctor(edgeface):
    """Return a function that runs `doctor` and returns its warnings and faults by check name."""

    def collect_problems(door, status=1):
        output = edgeface("doctor", "--json", at=door, status=status)
        results = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        assert all(result["fix"] for result in results if result["level"] == "fault")
        problems = {}
        for result in results:
            if result["level"] != "ok":
                problems[result["check"]] = problems.get(result["check"], "") + result["text"]
        return problems

    return collect_problems


@pytest.mark.slow
def test_healthy_door_has_no_faults(run_doctor, new_door, live_scene):
    door = new_door()
    door.install_bundle(live_scene.bundle.read_bytes())
    assert run_doctor(door.start(), status=0) == {"relay": "the lock driver is fake"}
    assert door.read_lock_pin().activation_count == 0


@pytest.mark.slow
def test_camera_check_captures_frames_when_service_is_stopped(edgeface, new_door, scene):
    door = new_door()
    assert "the image is very dark" in edgeface("doctor", at=door, status=1)
    door.set_camera_frames(scene.member_frames)
    assert "frames of 640x480" in edgeface("doctor", at=door, status=1)


@pytest.mark.slow
@pytest.mark.parametrize(("qp", "is_running"), [(8, False), (38, False), (38, True)])
def test_heavily_compressed_stream_is_reported(run_doctor, new_door, tmp_path, qp, is_running):
    door = new_door(camera={"source": str(write_noisy_stream(tmp_path, qp))})
    if is_running:
        door.start()
        wait_until(lambda: "camera" not in door.get_problems())
    assert ("too compressed" in run_doctor(door).get("camera", "")) == (qp == 38)


def test_each_fault_is_reported_by_its_check(run_doctor, new_door, tmp_path):
    door = new_door(
        trusting=False,
        door={"mode": None},
        camera={"source": "/dev/missing-video"},
        lock={"driver": "relay", "pin": 17, "active_low": False},
        gpio={"chip": str(tmp_path / "no-chip")},
    )
    door.open_database().close()
    door.state_dir.chmod(0o755)
    problems = run_doctor(door)
    assert "not running" in problems["service"]
    assert "mode" in problems["settings"]
    assert "/dev/missing-video is missing" in problems["camera"]
    assert "GPIO 17" in problems["relay"]
    assert "other users can access" in problems["permissions"]
    assert "no key is trusted" in problems["bundle"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_camera_timeout")
def test_bundle_credential_and_audit_log_problems_are_reported(
    run_doctor, edgeface, new_door, make_bundle
):
    door = new_door()
    edgeface("install", make_bundle(), at=door)
    assert "cannot check liveness" in run_doctor(door)["bundle"]
    door.configure(door={"mode": "face+pin"}, reader={"d0": 23, "d1": 24})
    assert "lack of a second factor" in run_doctor(door)["records"]
    slots = SlotManager(door.state_dir)
    slots.get_path(slots.read_index().current).write_bytes(b"corrupt")
    with door.open_database() as database:
        database.query("UPDATE entries SET reason = 'nothing happened'")
    problems = run_doctor(door)
    assert "corrupted on disk" in problems["bundle"]
    assert "was altered" in problems["records"]


def test_invalid_config_is_the_only_reported_fault(run_doctor, new_door):
    problems = run_doctor(new_door(door={"unlock_secs": 3}))
    assert list(problems) == ["settings"]
    assert "unlock_seconds" in problems["settings"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_camera_timeout")
def test_clock_check_uses_status_of_running_service(run_doctor, new_door, monkeypatch):
    def is_main_thread(*_):
        return threading.current_thread() is threading.main_thread()

    monkeypatch.setattr(clock.WallClock, "_is_synchronized_since", is_main_thread)
    door = new_door(door={"clock": "network"})
    assert "clock" not in run_doctor(door)
    assert "not trusted" in run_doctor(door.start())["clock"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_camera_timeout")
def test_lockdown_and_database_loss_are_reported(run_doctor, edgeface, new_door, make_bundle):
    door = new_door()
    edgeface("install", make_bundle(), at=door)
    edgeface("lockdown", at=door)
    assert "lockdown" in run_doctor(door)["records"]
    for path in door.state_dir.glob("door.db*"):
        path.unlink()
    assert "database was lost" in run_doctor(door)["records"]


@pytest.mark.parametrize(
    ("transform", "check", "expected_hint"),
    [
        (lambda pixels: cv2.rotate(pixels, cv2.ROTATE_180), "camera", "rotate = 180"),
        (lambda _: np.indices((480, 640), np.uint8)[0], "service", "night mode"),
    ],
    ids=["upside down", "grey stripes"],
)
@pytest.mark.slow
def test_image_problem_from_service_is_reported_with_hint(
    run_doctor, new_door, live_scene, tmp_path, transform, check, expected_hint
):
    (frame_directory := tmp_path / "changed").mkdir()
    for path in live_scene.member_frames.glob("*.jpg"):
        cv2.imwrite(str(frame_directory / path.name), transform(cv2.imread(str(path))))
    door = new_door()
    door.install_bundle(live_scene.bundle.read_bytes())
    door.start(liveness=True).set_camera_frames(frame_directory)
    wait_until(lambda: expected_hint in str(door.get_problems()))
    assert expected_hint in run_doctor(door, status=int(check == "camera"))[check]


def test_recording_source_with_real_relay_is_a_fault(run_doctor, new_door, tmp_path):
    relay_config = {"driver": "relay", "pin": 17, "active_low": False}
    door = new_door(lock=relay_config, gpio={"chip": str(tmp_path / "no-chip")})
    assert "recording" in run_doctor(door)["camera"]


def test_swapped_wiegand_lines_are_logged_and_reported(run_doctor, new_door, chip):
    door = new_door(reader={"d0": 24, "d1": 23}).start()
    assert "reader" not in run_doctor(door)
    send_wiegand_frames(chip, [encode_card_frame("65543", 26)] * 3)
    entry = door.wait_for_entry("ignore", "26-bit frame")
    assert (entry.actor, entry.detail) == ("reader", None)
    assert "D0 and D1 are probably swapped" in run_doctor(door)["reader"]
    assert len(door.list_audit_entries("ignore")) == 1


def test_unreachable_broker_is_a_fault_if_a_hub_drives_the_lock(run_doctor, new_door):
    door = new_door(
        lock={"driver": "hub"},
        camera={"source": "/dev/missing-video"},
        mqtt={"host": "127.0.0.1", "port": reserve_port()},
    )
    assert "unlocks may not reach the hub" in run_doctor(door.start(liveness=True))["relay"]


@pytest.mark.slow
def test_monochrome_warning_names_second_factors(edgeface, new_door, tmp_path):
    door = new_door(door={"mode": "face"})
    gradient = np.tile(np.linspace(40, 220, 640, dtype=np.uint8), (480, 1))
    door.set_camera_frames(
        write_clip(tmp_path / "monochrome", [encode_jpeg(np.dstack([gradient] * 3), 90)] * 5)
    )
    output = edgeface("doctor", at=door, status=1)
    assert "no colour" in output and "a phone arrival or a confirmation" in output
