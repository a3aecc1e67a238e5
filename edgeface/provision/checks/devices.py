"""Checks of the camera, the relay, the boot files and the clock."""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime

import cv2

from edgeface.common.boards import GENERIC_PROFILE
from edgeface.config.schema import Config
from edgeface.drivers import capture
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.provision import boot
from edgeface.provision.checks.results import SETUP_COMMAND, CheckContext, CheckResult
from edgeface.provision.checks.stream_compression import (
    get_compression_warning,
    is_encoded_stream,
    probe_stream_compression,
)
from edgeface.recognition.liveness.appearance import MONOCHROME_REASON
from edgeface.recognition.liveness.compression import COMPRESSED_REASON
from edgeface.service import hardware
from edgeface.service.clock import WallClock
from edgeface.vision.frame import Frame
from edgeface.vision.liveness import is_monochrome

CAMERA_TIMEOUT_SECONDS = 12.0
_MONOCHROME_FIX = (
    "or use a second factor at night: a card, a PIN, a phone arrival or a confirmation "
    '(docs/home-assistant.md, "At night")'
)
_DARK_LUMINANCE_THRESHOLD = 25
_CAMERA_FIXES = {
    "ribbon": "power off, reseat the ribbon cable, then try `rpicam-hello --list-cameras`",
    "usb": f"connect the camera, find it in /dev/v4l/by-id, then `{SETUP_COMMAND} --camera PATH`",
    "rtsp": "check the URL, credentials and network; `ffplay ADDRESS` should play the stream",
    "http": "check the URL, credentials and network; a browser should show the MJPEG stream",
    "recording": f"configure a camera: `{SETUP_COMMAND} --camera SOURCE`",
}


def check_camera(context: CheckContext) -> Iterator[CheckResult]:
    """Check the camera in `context.config`, via the running service or by capturing frames."""
    camera_config = context.config.camera
    if camera_config is None:
        yield CheckResult("fault", "no camera is configured", f"{SETUP_COMMAND} --camera SOURCE")
    elif config_error := hardware.get_camera_config_error(context.config):
        yield CheckResult("fault", config_error, f"{SETUP_COMMAND} --camera SOURCE")
    elif context.service_errors is None:
        if camera_config.source_type == "usb":
            capture.request_camera_permission(camera_config.source)
        yield from _check_captured_frames(context.config, _CAMERA_FIXES[camera_config.source_type])
    elif problem := context.service_errors.get("camera"):
        is_rotated = context.camera_code == "rotated"
        fix = f"set `rotate` in {context.config_path}, then `{SETUP_COMMAND}`"
        yield CheckResult(
            "fault", problem, fix if is_rotated else _CAMERA_FIXES[camera_config.source_type]
        )
    else:
        yield CheckResult("ok", "the service receives frames")
        # Skip the probe if the service already reports `COMPRESSED_REASON` for liveness.
        is_reported = COMPRESSED_REASON in context.service_errors.get("liveness", "")
        if not is_reported and (warning := probe_stream_compression(context.config)):
            yield CheckResult("warning", warning)


def _check_captured_frames(config: Config, fix: str) -> Iterator[CheckResult]:
    deadline, frame = time.monotonic() + CAMERA_TIMEOUT_SECONDS, None
    is_rtsp = config.camera is not None and config.camera.source_type == "rtsp"
    first_frame_deadline = deadline + (capture.KEYFRAME_TIMEOUT_SECONDS if is_rtsp else 0)
    with closing(hardware.open_camera(config)) as source:
        # The first frames are dark until auto-exposure converges.
        while time.monotonic() < (deadline if frame else first_frame_deadline) and (
            _is_frame_dark(frame) if frame else not source.last_error
        ):
            frame = source.read_latest_frame() or frame
            time.sleep(0.05)
        problem = source.error_message
        is_measurable = frame and not _is_frame_dark(frame) and is_encoded_stream(config)
        compression_warning = get_compression_warning(source) if is_measurable else None
    if frame is None:
        yield CheckResult("fault", problem or "no frame received", fix)
    elif _is_frame_dark(frame):
        yield CheckResult("warning", "the image is very dark", "uncover the lens, or add light")
    else:
        height, width = frame.get_pixels().shape[:2]
        yield CheckResult("ok", f"frames of {width}x{height}")
        if config.door.mode == "face" and is_monochrome(cv2.resize(frame.get_pixels(), (40, 40))):
            yield CheckResult("warning", MONOCHROME_REASON, _MONOCHROME_FIX)
        if compression_warning:
            yield CheckResult("warning", compression_warning)


def _is_frame_dark(frame: Frame) -> bool:
    return bool(frame.make_thumbnail().mean() < _DARK_LUMINANCE_THRESHOLD)


def check_relay(context: CheckContext) -> Iterator[CheckResult]:
    """Check the lock output in `context.config`; drive it inactive if the service is stopped."""
    lock = context.config.lock
    if lock is None or lock.driver == "fake":
        message = "the lock driver is fake" if lock else "no lock is configured"
        fix = f"{SETUP_COMMAND} --relay LEVEL, or --relay hub for a smart lock"
        yield CheckResult("warning" if lock else "fault", message, fix)
        return
    if lock.driver == "hub":
        yield _check_hub_connection(context)
        return
    if context.service_errors is None:
        hardware.deactivate_lock_output(context.config)
    elif problem := context.service_errors.get("lock"):
        raise HardwareError(problem)
    if lock.driver == "relay":
        active_level = "low" if lock.active_low else "high"
        yield CheckResult(
            "ok", f"GPIO {lock.pin} unlocks when {active_level}; `edgeface unlock` tests it"
        )
    elif context.service_errors is None:
        yield CheckResult("warning", "the panel can only be checked while the service runs")
    else:
        yield CheckResult("ok", "card numbers are sent to the panel")


def _check_hub_connection(context: CheckContext) -> CheckResult:
    if context.service_errors is None:
        return CheckResult("warning", "the hub can only be checked while the service runs")
    if "mqtt" in context.service_errors and not context.config.webhook:
        fix = f"correct [mqtt] in {context.config_path}, or `{SETUP_COMMAND} --broker URL`"
        return CheckResult(
            "fault", f"unlocks may not reach the hub: {context.service_errors['mqtt']}", fix
        )
    return CheckResult("ok", "a hub drives the lock; `edgeface unlock` tests its automation")


def check_boot_files(context: CheckContext) -> Iterator[CheckResult]:
    """Check that a provisioned Raspberry Pi's boot files match `context.config` and are active."""
    system = context.system
    if not context.is_provisioned or system.detect_profile() == GENERIC_PROFILE:
        return
    if outdated_paths := boot.compute_boot_file_updates(
        system, system.detect_profile(), context.config
    ):
        message = f"{' and '.join(outdated_paths)} must be updated to match the settings"
        yield CheckResult("fault", message, f"{SETUP_COMMAND}, then reboot")
    elif boot.needs_gpio_boot_settings(context.config) and boot.has_persistent_gpio_outputs(system):
        yield CheckResult(
            "warning", "the kernel would keep the pin's level after a crash", "reboot"
        )
    else:
        yield CheckResult("ok", "the boot files match the settings")


def check_clock(context: CheckContext) -> Iterator[CheckResult]:
    """Check that the door's clock, configured in `context.config`, is trusted.

    A running service's status takes precedence over the local check, because the service may have
    detected a clock jump, or its sandbox may hide the synchronisation state.
    """
    local_clock = WallClock(context.config.door)
    if (
        local_clock.is_trusted()
        if context.service_errors is None
        else "clock" not in context.service_errors
    ):
        now = datetime.fromtimestamp(local_clock.get_timestamp(), UTC).astimezone(
            local_clock.zone_info
        )
        yield CheckResult(
            "ok", f"{now:%Y-%m-%d %H:%M %Z}; schedules and expiry dates use this time zone"
        )
        return
    message = "not trusted, so guests and people with a schedule or expiry date are denied access"
    fix = '`sudo timedatectl set-ntp true`; with a battery clock, clock = "battery" in [door]'
    if local_clock.is_trusted():
        fix = (
            "the clock is trusted in this shell but not by the service: "
            f"check the time, then `{SETUP_COMMAND}`"
        )
    yield CheckResult("warning", message, fix)
