"""Fixtures for an admin host, and for doors behind a real OpenSSH server on loopback."""

import contextlib
import getpass
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.bundle.trust import write_trusted_keys
from edgeface.cli.main import main
from edgeface.service import bundle_source
from tests.ports import reserve_port
from tests.service.harness import DoorHarness, is_listening, wait_until
from tests.support import REPOSITORY_ROOT, require_program


@pytest.fixture
def edgeface(capsys, caplog, monkeypatch):
    """Return a function that runs a command without a terminal and returns its output and logs.

    The function asserts that the exit status is `status`. `at` selects a door's configuration.
    """
    monkeypatch.setattr("sys.stdin", io.StringIO())
    monkeypatch.setenv("EDGEFACE_PASSPHRASE", "correct horse battery")

    def run_command(*arguments, at=None, status=0):
        capsys.readouterr()
        caplog.clear()
        exit_status = main(
            [*map(str, arguments), *(["--config", str(at.config_path)] if at else [])]
        )
        output = "".join(capsys.readouterr()) + caplog.text
        assert exit_status == status, output
        return output

    return run_command


@pytest.fixture
def new_door(tmp_path, monkeypatch):
    """Return a factory of doors that, by default, trust the test's signing key."""
    monkeypatch.setattr(bundle_source, "CONFIRMATION_SECONDS", 0.2)
    with contextlib.ExitStack() as stack:

        def create_door(name="front", *, trusting=True, **sections):
            sections.setdefault("camera", {"source": tmp_path / name / "view"})
            door = DoorHarness(tmp_path / name, **sections)
            stack.callback(door.stop)
            if trusting:
                write_trusted_keys(door.state_dir, [get_public_key(load_signing_key())])
            return door

        yield create_door


class SshTestNetwork:
    """An ssh client configuration in which `ssh NAME` reaches the connected door named NAME."""

    def __init__(self, directory: Path, port: int):
        self._directory, self.port, self._options_by_host = directory, port, {}
        self.ssh_config_path = directory / "ssh_config"
        self.ssh_command = shlex.join(["ssh", "-F", str(self.ssh_config_path)])

    def connect_door(self, door):
        """Route the door's host name to the test's sshd, and return the door."""
        return self.route_door(door, self.port)

    def disconnect_door(self, door):
        """Route the door's host name to a closed loopback port, and return the door."""
        return self.route_door(door, reserve_port())

    def route_door(self, door, port):
        """Route the door's host name to the loopback `port`, and return the door."""
        self._options_by_host[door.directory.name] = (
            f'Port {port}\nSetEnv "EDGEFACE_CONFIG={door.config_path}" '
            f'"EDGEFACE_HOME={door.directory}"\n'
        )
        self.ssh_config_path.write_text(
            "".join(f"Host {name}\n{options}" for name, options in self._options_by_host.items())
            + f"Host *\nHostName 127.0.0.1\nUser {getpass.getuser()}\nIdentitiesOnly yes\n"
            f'IdentityAgent none\nIdentityFile "{self._directory}/user"\n'
            f'StrictHostKeyChecking accept-new\nUserKnownHostsFile "{self._directory}/known"\n'
        )
        return door


@pytest.fixture
def network(tmp_path, monkeypatch):
    """Start sshd on loopback, and yield an SshTestNetwork that edgeface's ssh client uses."""
    with run_ssh_network(tmp_path / "ssh") as ssh_network:
        monkeypatch.setenv("EDGEFACE_SSH", ssh_network.ssh_command)
        yield ssh_network


@contextlib.contextmanager
def run_ssh_network(directory: Path):
    """Run sshd on loopback with its files in the new `directory`, and yield an SshTestNetwork."""
    sshd, port = require_program("sshd"), reserve_port()
    directory.mkdir()
    for name in ("host", "user"):
        keygen_command = [
            require_program("ssh-keygen"),
            "-q",
            "-t",
            "ed25519",
            "-N",
            "",
            "-f",
            directory / name,
        ]
        subprocess.run(keygen_command, check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # normally created by sshd's systemd unit
    (directory / "sshd_config").write_text(
        f'ListenAddress 127.0.0.1:{port}\nHostKey "{directory}/host"\nPidFile none\n'
        f'AuthorizedKeysFile "{directory}/user.pub"\nStrictModes no\nUsePAM no\n'
        "AuthenticationMethods publickey\nAcceptEnv EDGEFACE_*\n"
        f'SetEnv "PATH={Path(sys.executable).parent}:/usr/bin:/bin" "HOME={directory}" '
        f'"PYTHONPATH={REPOSITORY_ROOT}"\n'
    )
    server = subprocess.Popen(
        [sshd, "-D", "-f", directory / "sshd_config", "-E", directory / "log"]
    )
    try:
        wait_until(lambda: is_listening(port))
        yield SshTestNetwork(directory, port)
    finally:
        server.terminate()
        server.wait()
