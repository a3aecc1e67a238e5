"""Factories for the configured hardware drivers. Optional drivers are imported on first use."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from edgeface.common.files import make_private_dir
from edgeface.config.camera import CameraConfig
from edgeface.config.file import ConfigError
from edgeface.config.schema import Config
from edgeface.drivers.fake import FakePin
from edgeface.drivers.feedback import FeedbackIndicators
from edgeface.drivers.gpio_interfaces import GpioController, OutputLine
from edgeface.drivers.inputs import GpioInputMonitor, InputEvent
from edgeface.drivers.lock import LockDriver, PanelLock, RelayLock
from edgeface.drivers.wiegand import WiegandTransmitter
from edgeface.service.hub_lock import HubLock
from edgeface.storage.ownership import impersonate_owner

if TYPE_CHECKING:
    from edgeface.drivers.camera import Camera, FrameStream

FAKE_LOCK_FILE = "fake-lock"


def open_chip(config: Config) -> GpioController:
    """Open the GPIO chip named by `chip` in the [gpio] section of `config`."""
    from edgeface.drivers.gpio import GpioChip

    return GpioChip(config.gpio.chip)


def open_lock(config: Config) -> LockDriver:
    """Open the lock driver selected in `config`: OSDP panel, Wiegand panel, relay, hub or fake."""
    if osdp := config.osdp:
        from edgeface.drivers.osdp_reader import OsdpReader

        key = bytes.fromhex(osdp.key)
        return PanelLock(OsdpReader(osdp.port, osdp.baud, osdp.address, key), osdp.bits)
    if wiegand := config.wiegand:
        chip, pins = open_chip(config), (wiegand.d0, wiegand.d1)
        d0, d1 = (chip.request_output(pin, active_low=not wiegand.inverted) for pin in pins)
        return PanelLock(WiegandTransmitter(d0, d1), wiegand.bits)
    if config.has_hub_lock:
        return HubLock(config.door.unlock_seconds)
    return RelayLock(_open_lock_output(config), config.door.unlock_seconds)


def deactivate_lock_output(config: Config) -> None:
    """Set the lock output in `config` inactive without the service; a no-op if it has none."""
    if not (config.has_panel or config.has_hub_lock):
        _open_lock_output(config).close()


def _open_lock_output(config: Config) -> OutputLine:
    if (lock := config.lock) is None:
        raise ConfigError(
            'no lock is configured; add [lock] with driver = "relay", "hub" or "fake"'
        )
    if lock.driver == "relay" and lock.pin is not None:
        return open_chip(config).request_output(lock.pin, active_low=bool(lock.active_low))
    with impersonate_owner(config.state_dir):
        return FakePin(make_private_dir(config.state_dir) / FAKE_LOCK_FILE)


def open_feedback(config: Config) -> FeedbackIndicators:
    """Open the LED and buzzer outputs defined in `config`."""
    pins = {name: getattr(config.gpio, name) for name in ("green_led", "red_led", "buzzer")}
    return FeedbackIndicators(
        {
            name: open_chip(config).request_output(pin)
            for name, pin in pins.items()
            if pin is not None
        }
    )


def open_inputs(config: Config, on_input: Callable[[InputEvent], None]) -> GpioInputMonitor | None:
    """Pass switch and Wiegand input to `on_input`. Return None if `config` defines no inputs."""
    gpio = config.gpio
    switch_pins = [
        pin for pin in (gpio.exit_button, gpio.scan_button, gpio.contact) if pin is not None
    ]
    reader_pins = (config.reader.d0, config.reader.d1) if config.reader else None
    if not switch_pins and not reader_pins:
        return None
    accept_n10002 = bool(config.reader and config.reader.n10002)
    return GpioInputMonitor(
        open_chip(config), switch_pins, reader_pins, on_input, accept_n10002=accept_n10002
    )


def get_camera_config_error(config: Config) -> str | None:
    """Return an error message if `config` combines a recording with a real lock, else None."""
    if config.has_real_lock and config.camera and config.camera.source_type == "recording":
        return (
            "[camera] source is a recording, which would unlock a real lock with nobody present; "
            "set source to a camera, or test the recording with `edgeface replay`, "
            'or with driver = "fake" in [lock]'
        )
    return None


def open_camera(
    config: Config, on_frame: Callable[[], None] = lambda: None, *, stop_at_end: bool = False
) -> Camera:
    """Start capturing from the configured camera, or raise `ConfigError` if there is none.

    `on_frame` is called for each new frame. With `stop_at_end`, a recording is played only once.
    """
    from edgeface.drivers.camera import Camera

    if config.camera is None:
        raise ConfigError("no camera is configured; add [camera] with a `source`")
    open_stream = functools.partial(_open_frame_stream, config.camera)
    return Camera(
        open_stream,
        on_frame,
        is_recording=config.camera.source_type == "recording",
        stop_at_end=stop_at_end,
    )


def _open_frame_stream(camera: CameraConfig) -> FrameStream:
    from edgeface.drivers import capture

    source, rotation_degrees = str(camera.source), camera.rotate
    match camera.source_type:
        case "ribbon":
            frames = capture.capture_rpicam_frames(
                camera.width, camera.height, camera.fps, rotation_degrees == 180
            )
            rotation_degrees = 0 if rotation_degrees == 180 else rotation_degrees
        case "usb":
            device = int(source) if source.isdecimal() else source
            frames = capture.capture_usb_frames(device, camera.width, camera.height, camera.fps)
        case "rtsp" | "http":
            capture_url = (
                capture.capture_rtsp_frames
                if camera.source_type == "rtsp"
                else capture.capture_http_frames
            )
            frames = capture_url(source, camera.fps, camera.ca_file, camera.verify_certificate)
        case "recording":
            frames = capture.play_recording(Path(source), camera.fps)
    return capture.rotate_frames(frames, rotation_degrees) if rotation_degrees else frames
