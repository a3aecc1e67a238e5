"""Webcam capture, tested against mocks of OpenCV's backend for each platform."""

import threading
import types
from contextlib import closing

import cv2
import numpy as np
import pytest

from edgeface.drivers import capture
from edgeface.drivers.camera import Camera
from edgeface.drivers.gpio_interfaces import HardwareError
from tests.service.harness import wait_until

WIDTH_PROPERTY, HEIGHT_PROPERTY = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT


class MockWebcam:
    """A mock of cv2.VideoCapture that records `set` calls, which take seconds with Windows MSMF."""

    def __init__(self, size=(640, 480), *, is_resizable=True):
        self.properties = dict(zip((WIDTH_PROPERTY, HEIGHT_PROPERTY), size, strict=True))
        self.set_calls, self._is_resizable, self._is_open = [], is_resizable, False

    def __call__(self, *_):
        self._is_open = self.can_open()
        return self

    def can_open(self):
        return True

    def isOpened(self):
        return self._is_open

    def get(self, property_id):
        return float(self.properties.get(property_id, 0))

    def set(self, property_id, value):
        self.set_calls.append(property_id)
        if self._is_resizable:
            self.properties[property_id] = value

    def grab(self):
        return True

    def retrieve(self):
        return True, np.zeros(
            (self.properties[HEIGHT_PROPERTY], self.properties[WIDTH_PROPERTY], 3), np.uint8
        )

    def release(self):
        self._is_open = False


class MockMacWebcam(MockWebcam):
    """Mimics cap_avfoundation_mac.mm: opens fail until permitted; only the main thread prompts."""

    def __init__(self, prompts_until_permitted):
        super().__init__()
        self._remaining_prompt_count = prompts_until_permitted

    def can_open(self):
        if self._remaining_prompt_count == 0:
            return True
        self._remaining_prompt_count -= threading.current_thread() is threading.main_thread()
        return False


@pytest.fixture
def mock_platform(monkeypatch):
    def install_mocks(platform, webcam):
        monkeypatch.setattr(capture, "sys", types.SimpleNamespace(platform=platform))
        monkeypatch.setattr(cv2, "VideoCapture", webcam)
        return webcam

    return install_mocks


def test_macos_permission_is_requested_on_main_thread_until_granted(mock_platform, monkeypatch):
    monkeypatch.setattr(capture, "time", _FakeClock())
    mock_platform("darwin", MockMacWebcam(prompts_until_permitted=3))
    with closing(
        Camera(lambda: capture.capture_usb_frames(0, 640, 480, 10), stop_at_end=True)
    ) as unpermitted_camera:
        assert "cannot open camera 0" in wait_until(lambda: unpermitted_camera.last_error)
    capture.request_camera_permission("0")
    with closing(
        Camera(lambda: capture.capture_usb_frames(0, 640, 480, 10), stop_at_end=True)
    ) as camera:
        assert wait_until(camera.read_latest_frame).get_pixels().shape == (480, 640, 3)


def test_macos_permission_denial_error_names_system_setting(mock_platform, monkeypatch):
    monkeypatch.setattr(capture, "time", _FakeClock())
    mock_platform("darwin", MockMacWebcam(prompts_until_permitted=-1))
    with pytest.raises(HardwareError, match="Privacy & Security"):
        capture.request_camera_permission(0)


class _FakeClock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("requested_size", "expected_set_calls"),
    [((640, 480), []), ((1280, 720), [WIDTH_PROPERTY, HEIGHT_PROPERTY])],
)
def test_windows_sets_frame_size_only_if_it_differs(
    mock_platform, requested_size, expected_set_calls
):
    webcam = mock_platform("win32", MockWebcam())
    assert (
        next(capture.capture_usb_frames(0, *requested_size, 10)).get_pixels().shape[1::-1]
        == requested_size
    )
    assert webcam.set_calls == expected_set_calls


def test_large_frame_size_is_clamped_then_downscaled_or_rejected(mock_platform):
    mock_platform("linux", MockWebcam())
    frames = capture.capture_usb_frames(0, 3840, 2160, 10)
    assert next(frames).get_pixels().shape == (1080, 1920, 3)
    mock_platform("linux", MockWebcam((2560, 1440), is_resizable=False))
    assert next(capture.capture_usb_frames(0, 640, 480, 10)).get_pixels().shape == (1080, 1920, 3)
    mock_platform("linux", MockWebcam((3840, 2160), is_resizable=False))
    with pytest.raises(HardwareError, match=r"3840x2160 exceeds 5\.5 megapixels"):
        next(capture.capture_usb_frames(0, 640, 480, 10))


@pytest.mark.parametrize(
    "source",
    ["rtsp:/door:s3cret@camera/1", "door:s3cret@camera/1", "camera/user=door&password=s3cret"],
)
def test_error_for_mistyped_stream_url_omits_password(tmp_path, source):
    with pytest.raises(HardwareError, match="no such file") as error_info:
        next(capture.play_recording(tmp_path / source, 10))
    assert "s3cret" not in str(error_info.value)
