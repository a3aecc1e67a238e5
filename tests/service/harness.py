"""Test harness for the door service. The camera is a replaceable directory of frames."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import numpy as np

from edgeface.config.file import load_config
from edgeface.drivers import capture
from edgeface.drivers.fake import read_fake_pin
from edgeface.service import control_socket
from edgeface.service.daemon import run_service
from edgeface.service.hardware import FAKE_LOCK_FILE
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase
from tests.bundle.helpers import install_unchecked_bundle
from tests.ports import reserve_port

EDGEFACE_COMMAND = [sys.executable, "-m", "edgeface"]
FAKE_USB_COMMAND = [sys.executable, "-m", "tests.service.run_with_fake_usb"]
_MEDIAMTX_CONFIG_TEMPLATE = """
logLevel: error
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers:
  - {{user: door, pass: hidden, permissions: [action: publish, action: read]}}
paths:
  porch:
"""


def wait_until(condition, timeout_seconds=40.0, poll_interval_seconds=0.02):
    """Poll `condition` and return its first truthy value. The long timeout allows for CPU load."""
    last_poll_time = time.monotonic()
    while not (value := condition()):
        assert timeout_seconds > 0, f"timed out waiting for {condition!r}"
        time.sleep(poll_interval_seconds)
        # Cap each step, so that time spent suspended does not count towards the timeout.
        timeout_seconds -= min(time.monotonic() - last_poll_time, 1 + poll_interval_seconds)
        last_poll_time = time.monotonic()
    return value


def is_listening(port):
    """Return whether a TCP server accepts connections on loopback `port`."""
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0


def make_certificate(openssl, directory, name="site"):
    """Create a self-signed certificate for localhost, and return its path and the key's path."""
    cert_path, key_path = directory / f"{name}.crt", directory / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    san_options = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    command = [openssl, *request.split(), *san_options, "-out", cert_path, "-keyout", key_path]
    subprocess.run(command, check=True, capture_output=True)
    return cert_path, key_path


def capture_fake_usb(device, width, height, fps):
    """Fake USB capture: play the frame directory whose path follows "/dev/fake" in `device`."""
    return capture.play_recording(Path(device.removeprefix("/dev/fake")), fps)


def send_wiegand_frames(chip, frames):
    """Simulate a Wiegand reader that sends `frames` (bit strings) on pins 23 and 24."""
    timestamp = time.monotonic() - 0.06 * len(frames) - 0.002 * sum(map(len, frames))
    for frame in frames:
        for bit in frame:
            chip.drive_input(23 + int(bit), low=True, timestamp=(timestamp := timestamp + 0.002))
        timestamp += 0.06


def encode_pin_frames(pin):
    """Return the 4-bit keypad frames for the digits of `pin`, followed by the # key."""
    return [f"{key:04b}" for key in (*map(int, pin), 11)]


class DoorHarness:
    """A door service in `directory`. Each keyword argument overrides one door.toml section."""

    def __init__(self, directory: Path, /, **sections):
        self.directory, self.state_dir = directory, directory / "state"
        self.config_path = directory / "door.toml"
        self._service_state_dir = self.state_dir  # differs while a bundle is simulated
        self._empty_scene_directory = directory / "empty"
        self._empty_scene_directory.mkdir(parents=True)
        for index in range(2):  # dark, so that it does not conflict with a clip's background
            cv2.imwrite(
                str(self._empty_scene_directory / f"{index}.jpg"),
                np.full((480, 640, 3), 8, np.uint8),
            )
        self.set_camera_frames(None)
        self.configure(**sections)
        self.command, self.process, self._thread = EDGEFACE_COMMAND, None, None

    def configure(self, use_fake_usb=False, **sections):
        """Write door.toml from the defaults and `sections`. A value of None omits the key.

        The camera is a recording, or `capture_fake_usb` with `use_fake_usb` or a real lock.
        """
        tables = {
            "door": {
                "mode": "face",
                "clock": "battery",
                "state_dir": "state",
                "unlock_seconds": 0.3,
            },
            "camera": {"source": "view", "fps": 10},
            "lock": {"driver": "fake"},
        }
        if use_fake_usb or sections.get("lock", {}).get("driver", "fake") != "fake":
            tables["camera"]["source"] = f"/dev/fake{self.directory}/view"
        lines = []
        for name in tables | sections:
            lines.append("[[webhook]]" if name == "webhook" else f"[{name}]")
            for key, value in (tables.get(name, {}) | sections.get(name, {})).items():
                if value is not None:
                    lines.append(f"{key} = {json.dumps(value, default=str)}")
        self.config_path.write_text("\n".join(lines))

    def set_camera_frames(self, frames: Path | None):
        """Make the camera loop over the directory `frames`, or over an empty scene if None."""
        (self.directory / "next").symlink_to(frames or self._empty_scene_directory)
        (self.directory / "next").replace(self.directory / "view")

    def install_bundle(self, content: bytes):
        return install_unchecked_bundle(self.state_dir, content)

    def start(self, *, liveness=False, listeners=None, bundle_path=None):
        """Run the service on a thread of this process, where tests can patch the drivers."""
        config, self._stop_event = load_config(self.config_path), threading.Event()
        if bundle_path:
            self._service_state_dir = self.state_dir / "simulation"
        self._thread = threading.Thread(
            target=run_service,
            args=(config, self._stop_event.is_set),
            kwargs={"liveness": liveness, "listeners": listeners, "bundle_path": bundle_path},
        )
        self._thread.start()
        return self.wait_until_ready()

    def spawn(self, *options, env=None, output=subprocess.DEVNULL):
        """Run the service as a subprocess, without waiting for it to be ready."""
        self.process = subprocess.Popen(
            [*self.command, "run", "--config", self.config_path, *options],
            stdout=output,
            stderr=output,
            env=os.environ | (env or {}),
        )
        return self

    def stop(self, signal_number=signal.SIGTERM):
        if self._thread:
            self._stop_event.set()
            self._thread.join()
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait()
        self.process = self._thread = None

    def wait_until_ready(self):
        def is_camera_started():
            assert self._thread.is_alive() if self._thread else self.process.poll() is None
            with contextlib.suppress(control_socket.ServiceNotRunningError):
                return self.send_request()["camera_code"] != "starting"

        wait_until(is_camera_started)
        return self

    def send_request(self, command="status", **fields):
        return control_socket.send_request(
            self._service_state_dir, command, timeout_seconds=30, **fields
        )

    def get_problems(self):
        return self.send_request()["problems"]

    def read_lock_pin(self):
        return read_fake_pin(self.state_dir / FAKE_LOCK_FILE)

    def open_database(self):
        return DoorDatabase(self._service_state_dir)

    def list_audit_entries(self, *actions):
        with self.open_database() as database:
            return list(audit.query_entries(database, actions=actions))

    def wait_for_entry(self, action, reason="", after=0):
        """Wait for an `action` entry numbered above `after` whose reason contains `reason`."""

        def find_entry():
            return next(
                (
                    entry
                    for entry in self.list_audit_entries(action)
                    if reason in entry.reason and entry.number > after
                ),
                None,
            )

        try:
            return wait_until(find_entry)
        except AssertionError:
            recent_entries = [
                (entry.action, entry.reason) for entry in self.list_audit_entries()[-10:]
            ]
            raise AssertionError(
                f"no {action} entry with reason {reason!r} in {recent_entries}"
            ) from None

    def present_face(self, frames, action, reason=""):
        """Play `frames` until the audit log has a new matching entry, and return that entry."""
        after = self.list_audit_entries()[-1].number
        self.set_camera_frames(frames)
        stop_event = threading.Event()
        clip_thread = threading.Thread(
            target=self._generate_clip_variants, args=(frames, stop_event)
        )
        clip_thread.start()
        try:
            return self.wait_for_entry(action, reason, after)
        finally:
            stop_event.set()
            clip_thread.join()
            self.set_camera_frames(None)

    def _generate_clip_variants(self, frames, stop_event):
        """Generate distinct clip copies: a slow service needs several, and rejects repeats."""
        border_value = 0
        while not stop_event.wait(0.6):
            border_value = (border_value + 3) % 256
            clip_directory = Path(tempfile.mkdtemp(dir=self.directory))
            for path in frames.glob("*.jpg"):
                pixels = cv2.imread(str(path))
                pixels[:, :8] = border_value
                cv2.imwrite(
                    str(clip_directory / path.name), pixels, [cv2.IMWRITE_JPEG_QUALITY, 100]
                )
            self.set_camera_frames(clip_directory)


class MosquittoBroker:
    """A Mosquitto subprocess on a reserved loopback port."""

    def __init__(self, program, directory: Path, settings="allow_anonymous true"):
        self.port = reserve_port()
        self._command = [program, "-c", directory / "mosquitto.conf"]
        # Under root, Mosquitto otherwise switches to a user that cannot read `directory`.
        user_setting = "user root\n" if os.geteuid() == 0 else ""
        self._command[-1].write_text(f"{user_setting}listener {self.port} 127.0.0.1\n{settings}\n")
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))

    def send_signal(self, signal_number):
        self._process.send_signal(signal_number)

    def stop(self):
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def run_receiver(port, statuses=(), tls_context=None):
    """Run a webhook receiver, and yield the list of received (path, headers, body) tuples."""
    posts, status_codes = [], iter(statuses)

    class WebhookHandler(BaseHTTPRequestHandler):
        timeout = 0.5

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(next(status_codes, 204))
            self.end_headers()
            posts.append((self.path, self.headers, body))

    with HTTPServer(("127.0.0.1", port), WebhookHandler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield posts
        finally:
            server.shutdown()


def build_rtsp_url(port):
    return f"rtsp://door:hidden@127.0.0.1:{port}/porch"


@contextlib.contextmanager
def run_rtsp_camera(mediamtx, ffmpeg, directory: Path, port, source, extra_config=""):
    """Stream the ffmpeg input `source` as H.264 at `build_rtsp_url(port)`."""
    config = _MEDIAMTX_CONFIG_TEMPLATE.format(port=port) + extra_config
    (directory / "mediamtx.yml").write_text(config)
    encoder_options = (
        "-c:v libx264 -preset ultrafast -tune zerolatency -g 10 -pix_fmt yuv420p -crf 18"
    )
    output_options = "-f", "rtsp", "-rtsp_transport", "tcp", build_rtsp_url(port)
    with _run_process(mediamtx, directory / "mediamtx.yml", cwd=directory):
        wait_until(lambda: is_listening(port))
        with _run_process(
            ffmpeg, "-v", "fatal", *source, *encoder_options.split(), *output_options
        ):
            yield


@contextlib.contextmanager
def _run_process(*command, cwd=None):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=cwd) as process:
        try:
            yield
        finally:
            process.kill()
