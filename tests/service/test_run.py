import json
import os
import socket
import subprocess
import sys

import cv2
import numpy as np
import pytest

from edgeface.vision.synthetic_frames import write_clip
from tests.service.harness import EDGEFACE_COMMAND, wait_until


def parse_json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def test_replay_grants_member_and_denies_impostor(scene, run_command):
    sources = scene.member_frames, scene.impostor_frames
    member, impostor = parse_json_lines(
        run_command(None, "replay", scene.bundle, *sources, "--json", "--no-liveness")
    )
    assert list(member) == ["source", "t", "action", "person", "reason", "code"]
    assert (member["action"], member["person"]) == ("unlock", scene.member)
    assert (impostor["action"], impostor["person"]) == ("deny", None)


def test_replay_requires_liveness_unless_bypassed(scene, run_command):
    (denial,) = parse_json_lines(
        run_command(None, "replay", scene.bundle, scene.member_frames, "--json")
    )
    assert (denial["action"], denial["person"]) == ("deny", scene.member)
    assert "cannot check liveness" in denial["reason"]


def test_bundle_without_liveness_identifies_member_but_denies_access(lean_scene, make_door):
    door = make_door()
    door.install_bundle(lean_scene.bundle.read_bytes())
    entry = door.start(liveness=True).present_face(lean_scene.member_frames, "deny", "cannot check")
    assert (entry.name, door.read_lock_pin().activation_count) == (lean_scene.member, 0)
    assert "face-only access is denied" in door.get_problems()["mode"]


@pytest.mark.slow
def test_motionless_subject_is_prompted_then_granted_access(live_scene, make_door, tmp_path):
    motion_frames = [cv2.imread(str(path)) for path in sorted(live_scene.member_frames.iterdir())]
    noises = np.random.default_rng(0).integers(0, 3, (25, *motion_frames[0].shape), np.uint8)
    images = [*(cv2.add(motion_frames[0], noise) for noise in noises), *motion_frames]
    clip = write_clip(
        tmp_path / "still", (cv2.imencode(".jpg", image)[1].tobytes() for image in images)
    )
    options = ["--json", "--camera", clip, "--config", make_door().config_path]
    result = subprocess.run(
        [*EDGEFACE_COMMAND, "run", live_scene.bundle, *options], capture_output=True, check=True
    )
    events = [line["action"] for line in parse_json_lines(result.stdout) if line["person"]]
    assert events == ["prompt", "seen", "unlock"]


def test_replay_applies_configured_policy(scene, run_command, make_door):
    door = make_door(door={"mode": None})
    assert "no access mode" in run_command(door, "replay", scene.bundle, scene.member_frames)


@pytest.mark.slow
def test_run_with_video_unlocks_and_relocks(scene, make_door, tmp_path):
    video = cv2.VideoWriter(
        str(tmp_path / "presentation.avi"), int.from_bytes(b"MJPG", "little"), 20, (640, 480)
    )
    for frame in sorted(scene.member_frames.iterdir()):
        video.write(cv2.imread(str(frame)))
    video.release()
    door = make_door()
    options = [
        "--camera",
        tmp_path / "presentation.avi",
        "--no-liveness",
        "--config",
        door.config_path,
    ]
    result = subprocess.run(
        [*EDGEFACE_COMMAND, "run", scene.bundle, "--json", *options],
        capture_output=True,
        check=True,
    )
    events = [(line["action"], line["person"]) for line in parse_json_lines(result.stdout)]
    assert events == [("seen", scene.member), ("unlock", scene.member), ("lock", None)]
    assert door.read_lock_pin()[:2] == (False, 1)


def test_sigterm_during_frame_processing_exits_cleanly(make_door):
    door = make_door()
    script = (
        "import sys, cv2, numpy; from edgeface.service import recognition_thread; "
        "from edgeface.cli.main import main; recognition_thread._JOIN_TIMEOUT_SECONDS = 0\n"
        "def process_forever(*_):\n    while True: cv2.medianBlur(numpy.zeros((99, 99), 'u1'), 9)\n"
        "recognition_thread.RecognitionThread._process_frame = process_forever; sys.exit(main())"
    )
    door.command = [sys.executable, "-c", script]
    process = door.spawn().process
    door.wait_until_ready()
    wait_until(lambda: "camera" not in door.get_problems())
    door.stop()
    assert (process.returncode, door.list_audit_entries()[-1].action) == (0, "stop")


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [(["--no-liveness"], 'driver = "fake"'), (["x.bundle"], "requires an installed bundle")],
)
def test_real_lock_rejects_simulation_options(make_door, run_command, arguments, expected_error):
    door = make_door(lock={"driver": "relay", "pin": 17, "active_low": False})
    assert expected_error in run_command(door, "run", *arguments, expected_status=2)


@pytest.mark.slow
def test_systemd_run_notifies_omits_names_and_limits_imports(scene, make_door, tmp_path):
    door = make_door(camera={"source": "ribbon"})
    door.install_bundle(scene.bundle.read_bytes())
    camera_script = tmp_path / "rpicam-vid"
    camera_script.write_text(
        f"#!/bin/sh\nwhile :; do for f in '{scene.member_frames}'/*; do\n"
        'cat "$f" || exit; sleep 0.1; done; done\n'
    )
    camera_script.chmod(0o700)
    address = f"edgeface-test-{os.getpid()}"
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket,
        (tmp_path / "journal").open("w+") as journal,
    ):
        notify_socket.bind(f"\0{address}")
        notify_socket.settimeout(40)
        environment = {
            "NOTIFY_SOCKET": f"@{address}",
            "HOME": str(tmp_path / "user"),
            "XDG_CACHE_HOME": str(tmp_path / "user"),
            "ORT_DISABLE_TELEMETRY": "",
            "PYTHONPROFILEIMPORTTIME": "1",
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
        }
        process = door.spawn("--no-liveness", env=environment, output=journal).process
        assert notify_socket.recv(4096).startswith(b"READY=1\nWATCHDOG=1\nSTATUS=")
        assert notify_socket.recv(4096).startswith(b"WATCHDOG=1")
        wait_until(lambda: door.read_lock_pin().activation_count)
        second_instance = subprocess.run(
            [*EDGEFACE_COMMAND, "run", "--config", door.config_path], capture_output=True
        )
        assert b"already running" in second_instance.stderr
        door.stop()
        journal.seek(0)
        output = journal.read()
    assert (process.returncode, door.read_lock_pin().active) == (0, False)
    assert f"{scene.member}:" not in output
    imported_modules = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "onnxruntime" in imported_modules
    assert not imported_modules & {
        "PIL",
        "tqdm",
        "flask",
        "paho",
        "ssl",
        "scipy",
        "osdp",
        "numpy.random",
    }
    assert not (tmp_path / "user").exists(), "onnxruntime's telemetry wrote an identifier to HOME"
