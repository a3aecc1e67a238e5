"""Checks what a door process imports and maps, without a threshold in megabytes."""

import os
import re
import sys
from pathlib import Path

import pytest

from edgeface.bench.door import generate_noisy_frames, install_fake_camera
from edgeface.vision.recordings import read_recording
from tests.bundle.helpers import repack_bundle
from tests.service.harness import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# Modules that only integrations, other commands or the admin host use.
UNUSED_MODULES = {
    *("asyncio", "email", "http", "multiprocessing", "ssl", "unittest", "urllib.request", "xml"),
    *("fractions", "statistics"),
    *("numpy.fft", "numpy.ma", "numpy.polynomial", "numpy.random", "numpy.testing"),
    *("cryptography.hazmat.primitives.serialization", "cryptography.x509", "importlib.metadata"),
    *("PIL", "cheroot", "flask", "jinja2", "onnx", "osdp", "paho", "scipy", "sklearn"),
    *("edgeface.protocol", "edgeface.site", "edgeface.train", "edgeface.web"),
}


def list_weight_inodes(door):
    mappings = Path(f"/proc/{door.process.pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in mappings if line.endswith("/weights.bin (deleted)")}


@pytest.mark.parametrize(
    ("scenario_fixture", "extra_modules"), [("scene", set()), ("lean_scene", {"onnxruntime"})]
)
def test_door_without_integrations_imports_no_unused_modules(
    request, make_door, tmp_path, scenario_fixture, extra_modules
):
    scene = request.getfixturevalue(scenario_fixture)
    door = make_door(camera={"source": "ribbon"})
    jpegs = generate_noisy_frames(
        [frame.get_pixels() for _, frame in read_recording(scene.member_frames)]
    )
    install_fake_camera(door.directory, jpegs, 10)
    door.install_bundle(scene.bundle.read_bytes())
    environment = {"PYTHONPROFILEIMPORTTIME": "1", "PATH": f"{door.directory}:{os.environ['PATH']}"}
    with (tmp_path / "output").open("w") as output:
        door.spawn("--no-liveness", env=environment, output=output).wait_until_ready()
        door.wait_for_entry("unlock")
    modules = set(re.findall(r"^import time:.*\| +(\S+)$", (tmp_path / "output").read_text(), re.M))
    assert "edgeface.recognition.pipeline" in modules
    assert modules & (UNUSED_MODULES | extra_modules) == set()


def test_bundle_switch_unmaps_previous_weights(scene, make_door):
    door = make_door()
    door.install_bundle(scene.bundle.read_bytes())
    door.spawn("--no-liveness").wait_until_ready()
    assert len(list_weight_inodes(door)) == 2  # the detector and the embedder
    slot = door.install_bundle(repack_bundle(scene.bundle, scene.key, revision_offset=1))
    wait_until(lambda: (door.send_request()["bundle"] or {}).get("release") == slot.release)
    door.present_face(scene.member_frames, "unlock")
    assert len(list_weight_inodes(door)) == 2
