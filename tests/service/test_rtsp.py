import contextlib
import subprocess

import pytest

from edgeface.drivers import capture
from edgeface.drivers.gpio_interfaces import HardwareError
from tests.ports import reserve_port
from tests.service.harness import build_rtsp_url, run_rtsp_camera, wait_until
from tests.service.mqtt.harness import RecordingMqttClient, make_mqtt_settings
from tests.support import require_program

pytestmark = pytest.mark.slow


@pytest.fixture
def camera(tmp_path):
    """Return a context manager factory that streams to `build_rtsp_url(camera.port)`."""
    programs = require_program("mediamtx"), require_program("ffmpeg")

    def stream_source(*source):
        return run_rtsp_camera(*programs, tmp_path, stream_source.port, ["-re", *source])

    stream_source.port = reserve_port()
    return stream_source


def build_loop_options(frames):
    return "-loop", "1", "-framerate", "10", "-pattern_type", "glob", "-i", frames / "*.jpg"


def test_rtsp_camera_retries_connection_and_reconnects(scene, make_door, camera):
    door = make_door(camera={"source": build_rtsp_url(camera.port)})
    door.install_bundle(scene.bundle.read_bytes())
    door.start()
    wait_until(lambda: "cannot open the RTSP stream" in door.get_problems()["camera"])
    with camera(*build_loop_options(scene.impostor_frames)):
        assert door.wait_for_entry("deny", "unknown face").name is None
    wait_until(lambda: "camera" in door.get_problems())
    assert (door.list_audit_entries("unlock"), door.read_lock_pin().activation_count) == ([], 0)
    with camera(*build_loop_options(scene.member_frames)):
        assert door.wait_for_entry("unlock").name == scene.member


def test_4k_stream_is_rejected_with_its_resolution(make_door, camera):
    door = make_door(camera={"source": build_rtsp_url(camera.port)}).start()
    with camera("-f", "lavfi", "-i", "color=gray:size=3840x2160:rate=10"):
        wait_until(lambda: "3840x2160" in door.get_problems()["camera"])
        assert door.send_request()["frames"] == 0


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_camera_credentials_do_not_leak_to_journal_audit_log_or_broker(
    make_door, broker, tmp_path, scheme
):
    expected_message = f"cannot open the {scheme.upper()} stream"
    path = "user=door&password=s3cret@2&channel=1?token=s3cret"
    door = make_door(
        camera={"source": f"{scheme}://door:s3cret@127.0.0.1:{reserve_port()}/{path}"},
        mqtt=make_mqtt_settings(broker),
    )
    with (
        contextlib.closing(RecordingMqttClient(broker.port)) as mqtt_client,
        (tmp_path / "journal").open("w") as journal,
    ):
        door.spawn(output=journal).wait_until_ready()
        wait_until(
            lambda: expected_message in str(mqtt_client.get_payloads("edgeface/front/state"))
        )
        door.wait_for_entry("problem", "camera")
        doctor_command = [*door.command, "doctor", "--config", door.config_path]
        doctor_result = subprocess.run(doctor_command, capture_output=True, text=True)
        door.stop()
    assert expected_message in doctor_result.stdout
    payloads = [message.payload for message in mqtt_client.received_messages]
    assert "s3cret" not in str(
        [(tmp_path / "journal").read_text(), door.list_audit_entries(), payloads, doctor_result]
    )


def test_keyframe_interval_may_exceed_the_read_timeout(camera, monkeypatch):
    """A scaled model of a 20 s interval: the wait after FFmpeg's probe is several timeouts."""
    monkeypatch.setattr(capture, "READ_TIMEOUT_SECONDS", 1.5)
    monkeypatch.setenv("OPENCV_FFMPEG_CAPTURE_OPTIONS", "analyzeduration;100000")
    source = "-f", "lavfi", "-i", "color=gray:size=160x120:rate=30", "-x264-params", "keyint=180"
    errors = []

    def read_frame():
        with contextlib.closing(
            capture.capture_rtsp_frames(build_rtsp_url(camera.port), 10)
        ) as frames:
            try:
                return next(filter(None, frames))
            except HardwareError as error:
                errors.append(str(error))

    with camera(*source):
        assert wait_until(read_frame, poll_interval_seconds=0.5).get_pixels().shape == (120, 160, 3)
    assert set(errors) <= {"cannot open the RTSP stream"}  # until FFmpeg starts to publish
