"""Tests against a stub of rpicam-vid that mimics its sensor mode selection and logging."""

import itertools
import os
import sys

import cv2
import numpy as np
import pytest

from edgeface.drivers import capture
from edgeface.drivers.gpio_interfaces import HardwareError

# Each sensor's modes, as `rpicam-hello --list-cameras` lists them: width, height, bit depth, and
# whether the mode covers the full sensor.
MODES_BY_SENSOR = {
    "imx219": [(640, 480, 10, 0), (1640, 1232, 10, 1), (1920, 1080, 10, 0), (3280, 2464, 10, 1)],
    "imx708": [(1536, 864, 10, 0), (2304, 1296, 10, 1), (4608, 2592, 10, 1)],
    "imx477": [(1332, 990, 10, 0), (2028, 1080, 12, 0), (2028, 1520, 12, 1), (4056, 3040, 12, 1)],
    "ov5647": [(640, 480, 10, 1), (1296, 972, 10, 1), (1920, 1080, 10, 0), (2592, 1944, 10, 1)],
}


def is_full_sensor_mode_selected(sensor, width, height):
    """Return whether RPiCamApp::selectMode, at its default 12 bits, selects a full-sensor mode."""

    def compute_mismatch(requested, available):
        return 2 * (requested - available) if requested > available else (available - requested) / 4

    def compute_cost(mode):
        aspect_ratio_cost = 1500 * compute_mismatch(width / height, mode[0] / mode[1])
        return (
            compute_mismatch(width, mode[0])
            + compute_mismatch(height, mode[1])
            + aspect_ratio_cost
            + 500 * (12 - mode[2])
        )

    return min(MODES_BY_SENSOR[sensor], key=compute_cost)[3]


@pytest.fixture
def install_rpicam_stub(tmp_path, monkeypatch):
    """A function that installs a stub with a shell `body`, and returns a reader of its options."""
    cv2.imwrite(str(tmp_path / "frame.jpg"), np.zeros((48, 64, 3), np.uint8))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)

    def read_options():
        arguments = (tmp_path / "options").read_text().split()
        return dict(itertools.pairwise(arguments))

    def install_stub(body):
        (tmp_path / "rpicam-vid").write_text(f'#!/bin/sh\necho "$@" >options\n{body}\n')
        (tmp_path / "rpicam-vid").chmod(0o700)
        return read_options

    return install_stub


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a ribbon camera requires Linux")


def test_full_sensor_mode_and_short_exposure_are_requested(install_rpicam_stub):
    read_options = install_rpicam_stub("cat frame.jpg")
    next(capture.capture_rpicam_frames(640, 480, 10, False))
    width, height = map(int, read_options()["--mode"].split(":"))
    assert not is_full_sensor_mode_selected("imx219", 640, 480)
    assert all(is_full_sensor_mode_selected(sensor, width, height) for sensor in MODES_BY_SENSOR)
    assert read_options()["--exposure"] == "sport"


def test_4k_size_is_reduced_to_1080p_in_rpicam_options(install_rpicam_stub):
    read_options = install_rpicam_stub("cat frame.jpg")
    next(capture.capture_rpicam_frames(3840, 2160, 10, False))
    assert (read_options()["--width"], read_options()["--height"]) == ("1920", "1080")


def test_hardware_error_includes_stderr_error_lines(install_rpicam_stub):
    # With `-v 0`, libcamera's log is discarded.
    install_rpicam_stub(
        'case "$*" in *"-v 0"*) ;; *) echo "[0:01:02.345] [811] ERROR V4L2 v4l2_device.cpp:390'
        ' Unable to set controls: Device or resource busy" >&2;; esac\n'
        'echo "ERROR: *** failed to acquire camera imx219 ***" >&2'
    )
    with pytest.raises(HardwareError, match=r"stopped: .*resource busy; failed to .* imx219$"):
        next(capture.capture_rpicam_frames(640, 480, 10, False))


def test_stderr_status_lines_do_not_block_capture(install_rpicam_stub):
    install_rpicam_stub(
        'yes "#1 (10.00 fps) exp 9994.00 ag 2.00 dg 1.00" | head -n 9999 >&2; cat frame.jpg'
    )
    assert next(capture.capture_rpicam_frames(640, 480, 10, False)).get_pixels().shape == (
        48,
        64,
        3,
    )


def test_unresponsive_process_is_killed_after_timeout(install_rpicam_stub, monkeypatch):
    monkeypatch.setattr(capture, "OPEN_TIMEOUT_SECONDS", 0.1)
    install_rpicam_stub("exec sleep 600")
    with pytest.raises(HardwareError, match="sends no frames"):
        next(capture.capture_rpicam_frames(640, 480, 10, False))
