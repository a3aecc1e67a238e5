"""rtsps:// capture from a local MediaMTX server with a certificate for localhost."""

import itertools
import os
import subprocess
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from edgeface.common.errors import EdgefaceError
from edgeface.config.camera import CameraConfig
from edgeface.drivers import capture
from edgeface.drivers.capture import capture_rtsp_frames
from edgeface.drivers.gpio_interfaces import HardwareError
from tests.ports import reserve_port
from tests.service.harness import run_rtsp_camera, wait_until
from tests.support import require_program

SIGNING_OPTIONS = "-CA authority.crt -CAkey authority.key"


def build_url(port, host="localhost"):
    return f"rtsps://door:hidden@{host}:{port}/porch"


def read_frame_shape(url, **options):
    with closing(capture_rtsp_frames(url, 10, **options)) as frames:
        return next(filter(None, frames)).get_pixels().shape


def is_streaming(url):
    try:
        return read_frame_shape(url)
    except HardwareError:
        return False


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    # FFmpeg's option syntax treats these punctuation characters as delimiters or escapes.
    directory = tmp_path_factory.mktemp("camera") / "it's a;b|c"
    directory.mkdir()
    for name, options in (("authority", ""), ("other", ""), ("server", SIGNING_OPTIONS)):
        arguments = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
            f"-subj /CN={name} -addext subjectAltName=DNS:localhost "
            f"-keyout {name}.key -out {name}.crt {options}"
        )
        command = [require_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    plain_port, port = reserve_port(), reserve_port()
    with run_rtsp_camera(
        require_program("mediamtx"),
        require_program("ffmpeg"),
        directory,
        plain_port,
        ["-re", "-f", "lavfi", "-i", "color=gray:size=160x120:rate=30"],
        f"rtspEncryption: optional\nrtspsAddress: 127.0.0.1:{port}\n",
    ):
        wait_until(lambda: is_streaming(build_url(plain_port).replace("rtsps", "rtsp")))
        yield SimpleNamespace(directory=directory, port=port, plain_port=plain_port)


@pytest.mark.slow
def test_certificate_signed_by_ca_file_is_accepted(camera):
    ca_file = camera.directory / "authority.crt"
    assert read_frame_shape(build_url(camera.port), ca_file=ca_file) == (120, 160, 3)


@pytest.mark.slow
def test_pinned_certificate_is_accepted_for_a_host_that_it_does_not_list(camera):
    url, ca_file = build_url(camera.port, "127.0.0.1"), camera.directory / "server.crt"
    with closing(capture_rtsp_frames(url, 30, ca_file)) as frames:
        shapes = [frame.get_pixels().shape for frame in itertools.islice(filter(None, frames), 15)]
    assert shapes == 15 * [(120, 160, 3)]
    assert "rtsps relay" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.slow
def test_certificate_in_system_store_is_accepted(camera, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(camera.directory / "authority.crt"))
    assert read_frame_shape(build_url(camera.port)) == (120, 160, 3)


@pytest.mark.slow
def test_disabled_verification_applies_to_one_stream_only(camera):
    options_before = os.environ.get("OPENCV_FFMPEG_CAPTURE_OPTIONS")
    assert read_frame_shape(build_url(camera.port), verify_certificate=False) == (120, 160, 3)
    assert os.environ.get("OPENCV_FFMPEG_CAPTURE_OPTIONS") == options_before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "ca_name", "expected_message"),
    [
        ("localhost", None, "unable to get local issuer.*set `ca_file`"),
        ("localhost", "other.crt", "other.crt does not contain the authority"),
        ("127.0.0.1", "authority.crt", "IP address mismatch"),
        ("localhost", "missing.crt", "cannot load ca_file"),
    ],
)
def test_rejected_certificate_error_names_the_cause(camera, host, ca_name, expected_message):
    ca_file = ca_name and camera.directory / ca_name
    with pytest.raises(EdgefaceError, match=expected_message) as error_info:
        read_frame_shape(build_url(camera.port, host), ca_file=ca_file)
    assert "hidden" not in str(error_info.value)


@pytest.mark.slow
def test_incorrect_password_is_not_reported_as_a_tls_failure(camera):
    url = build_url(camera.port).replace("hidden", "wrong")
    with pytest.raises(HardwareError, match=r"^cannot open the RTSP stream$"):
        read_frame_shape(url, ca_file=camera.directory / "server.crt")


@pytest.mark.slow
def test_port_without_tls_is_reported(camera, monkeypatch):
    monkeypatch.setattr(capture, "READ_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(HardwareError, match="TLS handshake failed"):
        read_frame_shape(build_url(camera.plain_port))


@pytest.mark.parametrize(("scheme", "verify_certificate"), [("rtsp", True), ("rtsps", False)])
def test_ca_file_without_verification_is_rejected(tmp_path, scheme, verify_certificate):
    with pytest.raises(ValueError, match="`ca_file` requires"):
        CameraConfig(
            source=f"{scheme}://localhost/porch",
            ca_file=tmp_path / "ca.crt",
            verify_certificate=verify_certificate,
        )
