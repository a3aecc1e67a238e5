"""MJPEG capture from FFmpeg's HTTP server, and from a scripted camera for faults."""

import base64
import contextlib
import hashlib
import ssl
import subprocess
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from urllib.request import parse_http_list, parse_keqv_list

import numpy as np
import pytest

from edgeface.config.camera import CameraConfig
from edgeface.config.schema import Config
from edgeface.drivers import capture
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.drivers.stream_lag import StreamStallDetector
from edgeface.service.hardware import open_camera
from edgeface.vision.frame import encode_jpeg
from tests.drivers.http_server import run_http_server
from tests.ports import reserve_port
from tests.service.harness import make_certificate, wait_until
from tests.support import require_program

SIZE_BY_PATH = {"/2k": (1440, 2560), "/4k": (2160, 3840), "/8k": (8, 7680)}


def compute_md5(*fields):
    return hashlib.md5(":".join(fields).encode()).hexdigest()


class CameraHandler(BaseHTTPRequestHandler):
    """A camera with the user "door" and the password "s3cret@/". The path selects its behaviour."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        if not self.is_authorized(path):
            scheme = "Digest" if path == "/digest" else "Basic"
            self.send_headers(401, "WWW-Authenticate", f'{scheme} realm="r", nonce="n", qop="auth"')
        elif path == "/moved":
            self.send_headers(302, "Location", "/stream")
        elif path == "/visit.mjpeg":
            self.send_response(200)
            self.send_header("Content-Type", "video/x-motion-jpeg")
            self.send_header("Content-Length", "100000")
            self.end_headers()
        elif path == "/frame.jpeg":
            self.send_headers(200, "Content-Type", "image/jpeg")
        else:
            self.send_headers(200, "Content-Type", "multipart/x-mixed-replace; boundary=frame")
            jpeg = encode_jpeg(np.zeros((*SIZE_BY_PATH.get(path, (120, 160)), 3), np.uint8))
            with contextlib.suppress(OSError):
                while path != "/closed":
                    self.wfile.write(
                        b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n"
                    )
                    time.sleep(0.02)

    def is_authorized(self, path):
        scheme, _, credentials = self.headers.get("Authorization", "").partition(" ")
        if path != "/digest" or scheme != "Digest":
            return path != "/digest" and base64.b64decode(credentials) == b"door:s3cret@/"
        fields = parse_keqv_list(parse_http_list(credentials))
        return fields["response"] == compute_md5(
            compute_md5("door", "r", "s3cret@/"),
            *("n", fields["nc"], fields["cnonce"], "auth"),
            compute_md5("GET", self.path),
        )

    def send_headers(self, status_code, name, value):
        self.send_response(status_code)
        self.send_header(name, value)
        self.end_headers()


@pytest.fixture(scope="module")
def origin():
    with run_http_server(CameraHandler) as port:
        yield f"http://door:s3cret%40%2F@127.0.0.1:{port}"


def read_frame_shape(url, **options):
    with closing(capture.capture_http_frames(url, 10, **options)) as frames:
        return next(filter(None, frames)).get_pixels().shape[:2]


def test_camera_retries_connection_and_reconnects_to_ffmpeg():
    url = f"http://127.0.0.1:{reserve_port()}/stream"
    with closing(open_camera(Config(camera=CameraConfig(source=url)))) as camera:
        wait_until(lambda: "Connection refused" in camera.error_message)
        for width in (160, 320):
            arguments = f"-v quiet -re -f lavfi -i testsrc=size={width}x120 -f mpjpeg -listen 1"
            command = [require_program("ffmpeg"), *arguments.split(), url]
            with subprocess.Popen(command, stdin=subprocess.DEVNULL) as server:
                try:
                    wait_until(
                        lambda width=width: (
                            (frame := camera.read_latest_frame())
                            and frame.get_pixels().shape == (120, width, 3)
                        )
                    )
                finally:
                    server.kill()


@pytest.mark.parametrize(
    ("path", "expected_shape"),
    [
        ("/api/stream.mjpeg?src=front door", (120, 160)),
        ("/digest?a=1", (120, 160)),
        ("/2k", (1080, 1920)),
    ],
)
def test_frames_are_read_with_the_credentials_in_the_url(origin, path, expected_shape):
    assert read_frame_shape(origin + path) == expected_shape


@pytest.mark.parametrize(
    ("path", "password", "expected_message"),
    [
        ("/stream", "s3cret2", "status 401; check the user name"),
        ("/digest", "s3cret2", "status 401; check the user name"),
        ("/moved", "s3cret", "redirects are not followed"),
        ("/frame.jpeg", "s3cret", "not a live MJPEG stream.*image/jpeg"),
        ("/visit.mjpeg", "s3cret", "not a live MJPEG stream"),
        ("/closed", "s3cret", "the connection was closed"),
        ("/4k", "s3cret", r"3840x2160 exceeds 5\.5 megapixels"),
        ("/8k", "s3cret", "no JPEG frame within 4096 pixels"),
    ],
)
def test_error_names_the_cause_without_the_url(
    origin, monkeypatch, path, password, expected_message
):
    if path == "/8k":
        monkeypatch.setattr(capture, "OPEN_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(HardwareError, match=expected_message) as error_info:
        read_frame_shape(f"{origin.replace('s3cret', password)}{path}?token=s3cret")
    assert "s3cret" not in str(error_info.value)


def test_https_certificate_is_verified_unless_pinned_or_disabled(tmp_path):
    openssl = require_program("openssl")
    # A typical factory certificate: self-signed, with the default address as its only name.
    arguments = "req -x509 -newkey ed25519 -nodes -subj /CN=192.0.2.64 -keyout a.key -out a.crt"
    subprocess.run([openssl, *arguments.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "a.crt", tmp_path / "a.key")
    with run_http_server(CameraHandler, context) as port:
        url = f"https://door:s3cret%40%2F@localhost:{port}/stream"
        for ca_file in (None, make_certificate(openssl, tmp_path)[0]):
            with pytest.raises(HardwareError, match=r"verify failed \(self-signed certificate"):
                read_frame_shape(url, ca_file=ca_file)
        assert read_frame_shape(url, ca_file=tmp_path / "a.crt") == (120, 160)
        assert read_frame_shape(url, verify_certificate=False) == (120, 160)


@pytest.mark.parametrize("scheme", ["http", "rtsps"])
def test_unescaped_password_is_rejected_without_being_quoted(scheme):
    with pytest.raises(ValueError, match="%2F") as error_info:
        CameraConfig(source=f"{scheme}://door:s3cret/x@camera/stream")
    assert "s3cret" not in str(error_info.value)


@pytest.mark.parametrize("fps", [1, 10, 30])
@pytest.mark.parametrize("catch_up_ratio", [4, 1000])
def test_backlog_after_a_stall_is_stale(fps, catch_up_ratio):
    """The connection stalls from 10 s to 14 s, then delivers `catch_up_ratio` times real time."""
    detector, fresh_capture_times = StreamStallDetector(), []
    for capture_time in np.arange(0, 30, 1 / fps):
        backlog_time = 14 + (capture_time - 10) / catch_up_ratio if capture_time >= 10 else 0
        arrival_time = max(capture_time, backlog_time)
        if detector.is_frame_fresh(arrival_time):
            assert arrival_time - capture_time < 1
            fresh_capture_times.append(capture_time)
    assert len(fresh_capture_times) >= 23 * fps


def test_camera_with_a_low_frame_rate_is_not_permanently_stale():
    detector = StreamStallDetector()
    assert all([detector.is_frame_fresh(3.0 * index) for index in range(30)][15:])
