"""edgeface run: run the door service, which recognises faces and controls the lock."""

import argparse
import atexit
import logging
import os
import signal
import sys
import threading
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from edgeface.access.decisions import DecisionAction
from edgeface.cli.common.output import print_json, print_text
from edgeface.common.errors import UsageError
from edgeface.config.camera import CameraConfig
from edgeface.config.file import add_config_argument, find_config, load_config
from edgeface.config.schema import SIMULATION_CONFIG, Config
from edgeface.service import allocator
from edgeface.service.daemon import run_service
from edgeface.service.messages import PublishedEvent, Status
from edgeface.service.systemd_notify import is_running_under_systemd

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface run` to `parser`."""
    parser.add_argument(
        "bundle",
        nargs="?",
        type=Path,
        metavar="BUNDLE",
        help="simulate this bundle with the fake lock (default: the installed one)",
    )
    parser.add_argument(
        "--camera",
        metavar="SOURCE",
        help="a USB camera's index or path, 'ribbon', a stream URL, "
        "or a video or directory of frames to play once",
    )
    parser.add_argument(
        "--no-liveness",
        action="store_true",
        help="disable the liveness check, so that a photo can be granted access (fake lock only)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per event")
    add_config_argument(parser)
    parser.epilog = "Without a door.toml this is a face-only door with a fake lock, on camera 0."


def run_command(args: argparse.Namespace) -> int:
    """Run the service until a signal is received or the `args.camera` recording ends."""
    allocator.tune_allocator()
    config = _load_run_config(args.config, args.camera)
    stop_at_end = bool(args.camera and config.camera and config.camera.source_type == "recording")
    received_signals: list[int] = []
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(
                signal_number, lambda received_signal, _: received_signals.append(received_signal)
            )
    exit_status, preexisting_threads = 1, set(threading.enumerate())
    try:
        run_service(
            config,
            lambda: bool(received_signals),
            bundle_path=args.bundle,
            liveness=not args.no_liveness,
            stop_at_end=stop_at_end,
            # Under systemd, stdout goes to the journal, where `erase` cannot delete names.
            listeners={}
            if is_running_under_systemd()
            else {"terminal": _TerminalListener(args.json)},
        )
        exit_status = 0
    finally:
        atexit.register(
            _exit_if_native_threads_alive,
            set(threading.enumerate()) - preexisting_threads,
            exit_status,
        )
    return exit_status


def _exit_if_native_threads_alive(threads: set[threading.Thread], exit_status: int) -> None:
    """Exit with `exit_status`, skipping interpreter shutdown, if any of `threads` is alive.

    Interpreter shutdown aborts if a thread is inside OpenCV or onnxruntime.
    """
    if any(thread.is_alive() for thread in threads if thread.name in ("recognition", "camera")):
        os._exit(exit_status)


def _load_run_config(config_path: Path | None, camera_source: str | None) -> Config:
    """Load door.toml or the simulation defaults. `camera_source` overrides the camera's source."""
    if find_config(config_path):
        config = load_config(config_path)
    else:
        log.info("no door.toml: this is a face-only door with a fake lock")
        config = replace(SIMULATION_CONFIG, camera=CameraConfig(source=0))
    if not camera_source:
        return config
    camera_fields = msgspec.structs.asdict(config.camera) if config.camera else {}
    try:
        return replace(
            config, camera=msgspec.convert(camera_fields | {"source": camera_source}, CameraConfig)
        )
    except msgspec.ValidationError as error:
        raise UsageError(f"invalid --camera: {error}") from None


class _TerminalListener:
    """A service listener that prints each event to stdout."""

    error_message = None

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._was_unlocked = False

    def handle_event(self, event: PublishedEvent) -> None:
        if event.event_type == DecisionAction.LOCK:
            self._was_unlocked = False
        # `DecisionAction.PROBLEM` events are already logged to stderr.
        hidden_event_types = (
            DecisionAction.PROBLEM,
            DecisionAction.MENDED,
            None if self._as_json else DecisionAction.SEEN,
        )
        if event.event_type not in hidden_event_types:
            self._print_event(event.event_type, event.person, event.reason, event.code)

    def update_status(self, status: Status) -> None:
        was_unlocked, self._was_unlocked = self._was_unlocked, status.lock == "unlocked"
        if was_unlocked and not self._was_unlocked:
            self._print_event("lock", None, "locked again", "relocked")

    def _print_event(self, action: str, person: str | None, reason: str, code: str) -> None:
        now = datetime.now().astimezone()
        if self._as_json:
            iso_time = now.isoformat(timespec="milliseconds")
            fields = {"action": action, "person": person, "reason": reason, "code": code}
            print_json({"time": iso_time, **fields})
        else:
            print_text(f"{now:%H:%M:%S}  {action:6}  {person or '-'}: {reason}")
        sys.stdout.flush()
