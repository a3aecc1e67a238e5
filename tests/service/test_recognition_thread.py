"""Diagnostics for camera conditions that prevent access by face."""

import cv2
import numpy as np
import pytest

from edgeface.vision.recordings import read_recording
from edgeface.vision.synthetic_frames import simulate_capture, write_clip
from tests.service.harness import encode_pin_frames, send_wiegand_frames, wait_until


def write_transformed_clip(clip, output_directory, transform):
    """Write four noisy passes of `clip` with `transform` applied, so that no frame repeats."""
    rng = np.random.default_rng(0)
    images = [transform(frame.get_pixels()) for _, frame in read_recording(clip)]
    return write_clip(output_directory, [simulate_capture(pixels, rng) for pixels in images * 4])


@pytest.mark.slow
def test_monochrome_camera_is_reported_and_requires_pin(
    live_scene, make_door, chip, run_command, tmp_path
):
    door = make_door(reader={"d0": 23, "d1": 24, "wait_seconds": 60})
    door.install_bundle(live_scene.bundle.read_bytes())
    door.start(liveness=True)
    wait_until(lambda: door.send_request()["bundle"])
    run_command(door, "pin", live_scene.member, stdin_text="2468\n")
    monochrome_clip = write_transformed_clip(
        live_scene.member_frames,
        tmp_path / "grey",
        lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY),
    )
    door.set_camera_frames(monochrome_clip)
    assert "no colour" in wait_until(lambda: door.get_problems().get("liveness"))
    assert not door.list_audit_entries("unlock")
    send_wiegand_frames(chip, encode_pin_frames((2, 4, 6, 8)))
    assert door.wait_for_entry("unlock").code == "face_and_pin"


def test_rotated_camera_problem_names_corrective_rotate_value(scene, make_door, tmp_path):
    door = make_door(camera={"rotate": 90})
    door.install_bundle(scene.bundle.read_bytes())
    door.set_camera_frames(
        write_transformed_clip(
            scene.member_frames, tmp_path / "rotated", lambda pixels: pixels[::-1, ::-1].copy()
        )
    )
    door.start()
    wait_until(lambda: "set rotate = 180 " in door.get_problems().get("camera", ""))
    assert not door.list_audit_entries("unlock")
