import contextlib
import io

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.cli.main import main
from edgeface.drivers import capture
from edgeface.drivers.fake import FakeChip
from edgeface.service import bundle_source, hardware, health
from tests.service.harness import DoorHarness, MosquittoBroker, capture_fake_usb
from tests.support import require_program


@pytest.fixture
def make_door(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_source, "CONFIRMATION_SECONDS", 0.2)
    monkeypatch.setattr(health, "DEBOUNCE_SECONDS", 0.0)
    monkeypatch.setattr(capture, "capture_usb_frames", capture_fake_usb)
    with contextlib.ExitStack() as stack:

        def create_door(name="door", **sections):
            door = DoorHarness(tmp_path / name, **sections)
            stack.callback(door.stop)
            return door

        yield create_door


@pytest.fixture
def chip(monkeypatch):
    fake_chip = FakeChip()
    monkeypatch.setattr(hardware, "open_chip", lambda _: fake_chip)
    return fake_chip


@pytest.fixture
def signing_key():
    return Ed25519PrivateKey.generate()


@pytest.fixture
def broker(tmp_path):
    mosquitto = MosquittoBroker(require_program("mosquitto"), tmp_path)
    yield mosquitto
    mosquitto.stop()


@pytest.fixture
def run_command(capsys, monkeypatch):
    """Return a function that runs `edgeface ARGUMENTS` for a door and checks the exit status.

    The function returns stdout, or stderr if `expected_status` is not 0.
    """

    def run_cli(door, *arguments, expected_status=0, stdin_text=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin_text))
        capsys.readouterr()
        config_options = ["--config", door.config_path] if door else []
        exit_status = main([*map(str, (*arguments, *config_options))])
        captured = capsys.readouterr()
        assert exit_status == expected_status, captured.err
        return captured.err if expected_status else captured.out

    return run_cli
