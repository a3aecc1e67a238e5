"""A protocol session with one door, over the user's ssh client and configuration."""

import contextlib
import os
import queue
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.protocol import messages
from edgeface.protocol.messages import DoorHandshake, OperationResult

LOCAL_ADDRESS = "local"
RESPONSE_TIMEOUT_SECONDS = 300.0
_HANDSHAKE_TIMEOUT_SECONDS = 30.0  # includes the ssh login and Python's start-up on a slow CPU
_MAX_RESPONSE_BYTES = 16 * 2**20
_SYSTEM_CONFIG_DIRECTORY = Path("/etc/edgeface")
# The sudoers rule that `setup` writes allows exactly this command without a password.
_SUDO_COMMAND = "sudo -n -u edgeface /usr/local/bin/edgeface remote"
_REMOTE_COMMAND = (
    f"sh -c 'if [ -d {_SYSTEM_CONFIG_DIRECTORY} ] && [ $(id -u) != 0 ] "
    f"&& [ ! ${{EDGEFACE_CONFIG+1}} ]; "
    f"then exec {_SUDO_COMMAND}; else exec edgeface remote; fi'"
)
_HINT_BY_ERROR_TEXT = {
    "sudo:": "on the door, run `sudo edgeface setup` as the user that you log in with",
    "not found": "install edgeface on the door first",
    "Permission denied (": "authorise your ssh key with `ssh-copy-id`",
    "Host key verification": "log in once with ssh to check the door's host key",
}
# Serialises interactive logins: concurrent password prompts would interleave on the terminal.
_terminal_lock = threading.Lock()


class DoorConnectionError(EdgefaceError):
    """The door is unreachable, stopped responding, or sent an invalid response."""

    code = "door_connection_failed"


def validate_address(address: str) -> str:
    """Return `address`, or raise UsageError unless it is a valid ssh destination or "local"."""
    if not re.fullmatch(r"[\w\[][\w@.:%/\[\]-]{0,254}", address):
        raise UsageError(
            f"invalid door address {address[:80]!r}; expected user@host, ssh://user@host:port, "
            f"a Host from your ssh configuration, or {LOCAL_ADDRESS!r}",
            address=address[:80],
        )
    return address


def decode_response[Response](
    response: bytes | msgspec.Raw, response_type: type[Response]
) -> Response:
    """Decode the JSON `response` as `response_type`, or raise DoorConnectionError."""
    try:
        return msgspec.json.decode(response, type=response_type)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise DoorConnectionError(
            f"cannot decode the door's response ({len(response)} bytes): {error}"
        ) from error


class DoorConnection:
    """A thread-safe protocol session with a door, over the pipes of an ssh subprocess."""

    def __init__(
        self, process: subprocess.Popen[bytes], stderr_file: IO[bytes], timeout_seconds: float
    ) -> None:
        self._process = process
        self._stderr_file = stderr_file
        self._timeout_seconds = timeout_seconds
        self._request_lock = threading.RLock()
        self._signed_request_count = 0
        self._is_broken = False
        self.handshake = decode_response(
            self._send_and_receive(b"", max(timeout_seconds, _HANDSHAKE_TIMEOUT_SECONDS)),
            DoorHandshake,
        )
        if self.handshake.version > messages.PROTOCOL_VERSION:
            raise DoorConnectionError(
                f"the door runs a newer edgeface (protocol version {self.handshake.version}, "
                f"expected {messages.PROTOCOL_VERSION}); upgrade it on this computer",
                version=self.handshake.version,
            )
        if self.handshake.version < messages.PROTOCOL_VERSION:
            raise DoorConnectionError(
                f"the door runs an older edgeface (protocol version {self.handshake.version}, "
                f"expected {messages.PROTOCOL_VERSION}) and was not changed; upgrade it there with "
                "`sudo sh edgeface/tools/install-door.sh`, then try again",
                version=self.handshake.version,
            )

    def send_request(self, request: messages.ClientRequest) -> OperationResult:
        """Send `request` without signing it, and return the door's response."""
        return decode_response(
            self._send_encoded_request(
                request, is_slow=isinstance(request, messages.InstallRequest)
            ),
            OperationResult,
        )

    def send_signed_request(
        self, request: messages.PrivilegedRequest, key: Ed25519PrivateKey
    ) -> OperationResult:
        """Sign `request` with `key`, send it, and return the door's response."""
        with self._request_lock:
            signed_request = messages.sign_request(
                request, key, self.handshake.challenge, self._signed_request_count
            )
            self._signed_request_count += 1
            is_slow = isinstance(request, messages.EraseRequest | messages.SetAccessRequest)
            return decode_response(
                self._send_encoded_request(signed_request, is_slow=is_slow), OperationResult
            )

    def refresh_handshake(self) -> DoorHandshake:
        """Request a new handshake, store it in `handshake`, and return it."""
        response = self._send_encoded_request(messages.HandshakeRequest(), is_slow=False)
        try:
            self.handshake = decode_response(response, DoorHandshake)
        except DoorConnectionError:
            raise DoorConnectionError(decode_response(response, OperationResult).summary) from None
        return self.handshake

    def _send_encoded_request(self, request: messages.ClientRequest, *, is_slow: bool) -> bytes:
        line = msgspec.json.encode(request) + b"\n"
        return self._send_and_receive(
            line, RESPONSE_TIMEOUT_SECONDS if is_slow else self._timeout_seconds
        )

    def _send_and_receive(self, line: bytes, timeout_seconds: float) -> bytes:
        # Read on a thread: a process of another user cannot be killed to interrupt a blocked read.
        response_queue: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        with self._request_lock:
            if self._is_broken:
                raise DoorConnectionError(
                    "the connection to the door is broken: an earlier request failed or timed out"
                )
            # `_is_broken` stays set on failure, so no late response is matched to a later request.
            self._is_broken = True
            threading.Thread(
                target=lambda: response_queue.put(self._write_and_read_line(line)), daemon=True
            ).start()
            try:
                response = response_queue.get(timeout=timeout_seconds)
            except queue.Empty:
                raise DoorConnectionError(
                    f"the door did not respond within {timeout_seconds:g} s",
                    timeout_seconds=timeout_seconds,
                ) from None
            if response is None:
                raise DoorConnectionError(self._read_error_message())
            self._is_broken = False
            return response

    def _write_and_read_line(self, line: bytes) -> bytes | None:
        """Write `line`, and return the next response, or None if the process has exited."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        with contextlib.suppress(OSError, ValueError):  # the process reports the cause on stderr
            stdin.write(line)
            stdin.flush()
        with contextlib.suppress(OSError, ValueError):
            while response := stdout.readline(_MAX_RESPONSE_BYTES):
                if response.startswith(messages.RESPONSE_PREFIX):
                    return response.removeprefix(messages.RESPONSE_PREFIX)
        self._process.wait()
        return None

    def _read_error_message(self) -> str:
        self._stderr_file.seek(0)
        lines = self._stderr_file.read(2**20).decode(errors="replace").strip().splitlines()
        if not lines:
            return "the door closed the connection without a response"
        hint = next(
            (
                hint_text
                for error_text, hint_text in _HINT_BY_ERROR_TEXT.items()
                if error_text in lines[-1]
            ),
            None,
        )
        return lines[-1].removeprefix("edgeface: ") + (f" ({hint})" if hint else "")


@contextlib.contextmanager
def open_connection(
    address: str, *, interactive: bool = True, timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS
) -> Iterator[DoorConnection]:
    """Connect to the door at `address`, and close the connection on exit.

    ssh may prompt for a password if `interactive` is true and stdin is a terminal.
    `timeout_seconds` applies to each response, except that install, erase and access list requests
    use RESPONSE_TIMEOUT_SECONDS.
    """
    interactive = interactive and sys.stdin is not None and sys.stdin.isatty()
    with tempfile.TemporaryFile() as stderr_file, contextlib.ExitStack() as stack:
        with _terminal_lock if interactive else contextlib.nullcontext():
            command = _build_command(address, interactive)
            try:
                process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr_file
                )
            except OSError as error:
                raise DoorConnectionError(
                    f"cannot run program {command[0]}: {error.strerror}"
                ) from error
            stack.callback(_close_process, process)
            connection = DoorConnection(process, stderr_file, timeout_seconds)
        yield connection


def _close_process(process: subprocess.Popen[bytes]) -> None:
    def close_pipes() -> None:
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError):
            process.stdin.close()
        process.wait()
        process.stdout.close()

    closing_thread = threading.Thread(target=close_pipes, daemon=True)
    closing_thread.start()
    closing_thread.join(5)
    if closing_thread.is_alive():
        with contextlib.suppress(PermissionError):
            process.kill()
        closing_thread.join(1)


def _build_command(address: str, interactive: bool) -> list[str]:
    if address == LOCAL_ADDRESS:
        if (
            _SYSTEM_CONFIG_DIRECTORY.is_dir()
            and os.geteuid() != 0
            and "EDGEFACE_CONFIG" not in os.environ
        ):
            return _SUDO_COMMAND.split()
        return [sys.executable, "-m", "edgeface", "remote"]
    options = ["ConnectTimeout=10", "ServerAliveInterval=10"]
    if not interactive:
        options.append("BatchMode=yes")
    return [
        *shlex.split(os.environ.get("EDGEFACE_SSH") or "ssh"),
        "-T",
        *(f"-o{option}" for option in options),
        "--",
        validate_address(address),
        os.environ.get("EDGEFACE_REMOTE_COMMAND") or _REMOTE_COMMAND,
    ]
