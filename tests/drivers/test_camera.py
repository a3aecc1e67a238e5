import os
import threading
from contextlib import closing

import cv2
import numpy as np
import pytest

from edgeface.drivers import camera, capture
from edgeface.drivers.camera import Camera
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.drivers.stream_lag import StreamLagDetector
from edgeface.vision.frame import Frame
from tests.service.harness import wait_until


def test_only_newest_frame_is_returned_and_blocked_source_is_detected(monkeypatch):
    monkeypatch.setattr(camera, "MAX_FRAME_AGE_SECONDS", 60)
    frames, frames_sent_event, release_event = (
        [Frame(b"") for _ in range(5)],
        threading.Event(),
        threading.Event(),
    )

    def open_stream():
        yield from frames
        frames_sent_event.set()
        release_event.wait()

    with closing(Camera(open_stream)) as source:
        frames_sent_event.wait()
        assert (source.read_latest_frame(), source.read_latest_frame()) == (frames[-1], None)
        assert not source.is_hung
        monkeypatch.setattr(camera, "HANG_TIMEOUT_SECONDS", 0.01)
        wait_until(lambda: source.is_hung)
        release_event.set()


def test_lag_detector_rejects_buffered_frames_and_raises_on_persistent_lag():
    lag_detector = StreamLagDetector(open_time=0)
    assert not lag_detector.is_frame_fresh(0.1, 0.1)
    assert lag_detector.is_frame_fresh(1.0, 1.0)
    assert not lag_detector.is_frame_fresh(4.0, 1.1)
    assert lag_detector.is_frame_fresh(4.1, 4.0)
    with pytest.raises(HardwareError, match="lags"):
        lag_detector.is_frame_fresh(10.0, 4.1)


def test_ribbon_camera_is_restarted_when_its_process_exits(tmp_path, monkeypatch):
    cv2.imwrite(str(tmp_path / "frame.jpg"), np.zeros((48, 64, 3), np.uint8))
    stub_path = tmp_path / "rpicam-vid"
    stub_path.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\ncat {tmp_path}/frame.jpg\n')
    stub_path.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with closing(
        Camera(lambda: capture.rotate_frames(capture.capture_rpicam_frames(64, 48, 10, False), 90))
    ) as source:
        for _ in range(2):
            assert wait_until(source.read_latest_frame).get_pixels().shape == (64, 48, 3)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) >= 2
    assert "--codec mjpeg" in calls[0]


def test_problem_names_missing_usb_device(tmp_path):
    with closing(
        Camera(lambda: capture.capture_usb_frames(str(tmp_path / "video0"), 640, 480, 10))
    ) as source:
        wait_until(lambda: source.last_error)
        assert "video0 is missing" in source.error_message
