"""The control socket: a Unix socket in the state directory, with one JSON line per message."""

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from edgeface.common.errors import EdgefaceError, NotPermittedError

ControlMessage = dict[str, Any]
SOCKET_NAME = "control.sock"
_MAX_REQUEST_BYTES = 4096
_MAX_ADDRESS_BYTES = 100


class NoResponseError(EdgefaceError):
    """The service did not respond, so the command may not have been executed."""

    code = "no_response"


class ServiceNotRunningError(NoResponseError):
    """No service is running in the state directory."""

    code = "service_not_running"


class RequestRejectedError(EdgefaceError):
    """The service received a request, and denied it or failed to execute it."""

    code = "request_rejected"


def send_request(
    state_dir: Path, command: str, *, timeout_seconds: float = 10.0, **fields: object
) -> ControlMessage:
    """Send `command` with `fields` to the service in `state_dir`, and return its response.

    Raises `ServiceNotRunningError` if no service is listening, `NoResponseError` on a timeout,
    `NotPermittedError` if the socket is inaccessible, and `RequestRejectedError` on an error
    response.
    """
    if not hasattr(socket, "AF_UNIX"):
        raise ServiceNotRunningError(
            f"cannot connect to the door service: platform {sys.platform!r} has no Unix sockets"
        )
    try:
        with (
            socket.socket(socket.AF_UNIX) as connection,
            _open_socket_address(state_dir) as address,
        ):
            connection.settimeout(timeout_seconds)
            connection.connect(address)
            connection.sendall(json.dumps({"command": command, **fields}).encode() + b"\n")
            with connection.makefile("rb") as stream:
                line = stream.readline()
    except PermissionError as error:
        raise NotPermittedError(
            f"permission denied for the control socket in state directory {state_dir}; "
            "run this with sudo",
            state_dir=state_dir,
        ) from error
    except (FileNotFoundError, ConnectionError) as error:
        raise ServiceNotRunningError(
            f"the door service is not running in state directory {state_dir}", state_dir=state_dir
        ) from error
    except TimeoutError as error:
        raise NoResponseError(
            f"the door service did not respond within {timeout_seconds:g} seconds "
            f"to command {command!r}",
            timeout_seconds=timeout_seconds,
        ) from error
    if not line.endswith(b"\n"):
        raise ServiceNotRunningError(
            f"the door service closed the connection without a response to command {command!r}"
        )
    response: ControlMessage = json.loads(line)
    if "error" in response:
        is_timeout = response.get("code") == NoResponseError.code
        error_type = NoResponseError if is_timeout else RequestRejectedError
        raise error_type(response["error"], command=command)
    return response


def is_service_running(state_dir: Path) -> bool:
    """Return whether a service accepts connections on the control socket in `state_dir`."""
    if not hasattr(socket, "AF_UNIX"):
        return False
    try:
        with (
            socket.socket(socket.AF_UNIX) as connection,
            _open_socket_address(state_dir) as address,
        ):
            connection.settimeout(1)
            connection.connect(address)
    except OSError:
        return False
    return True


class ControlServer:
    """Serves the control socket on a background thread, one request at a time."""

    def __init__(
        self, state_dir: Path, handle_request: Callable[[ControlMessage], ControlMessage]
    ) -> None:
        """Listen in `state_dir`, replacing a stale socket. Requires the `state_dir` lock."""
        self._path = state_dir / SOCKET_NAME
        self._handle_request = handle_request
        self._path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        with _open_socket_address(state_dir) as address:
            self._listener.bind(address)
        self._path.chmod(0o600)
        self._listener.listen()
        threading.Thread(target=self._serve_requests, name="control", daemon=True).start()

    def close(self) -> None:
        """Stop listening and delete the socket file."""
        self._path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve_requests(self) -> None:
        while self._listener.fileno() >= 0:
            with contextlib.suppress(OSError), self._listener.accept()[0] as connection:
                connection.settimeout(2)
                with connection.makefile("rb") as stream:
                    response = self._build_response(stream.readline(_MAX_REQUEST_BYTES))
                connection.sendall(json.dumps(response).encode() + b"\n")

    def _build_response(self, line: bytes) -> ControlMessage:
        try:
            request = json.loads(line)
        except ValueError, RecursionError:
            request = None
        if not isinstance(request, dict):
            return {"error": "the request must be a JSON object on a single line"}
        try:
            return self._handle_request(request)
        except NoResponseError as error:
            return {"error": str(error), "code": NoResponseError.code}
        except EdgefaceError as error:
            return {"error": str(error)}


@contextlib.contextmanager
def _open_socket_address(state_dir: Path) -> Iterator[str]:
    """Yield the socket address in `state_dir`, through /proc/self/fd if it exceeds `sun_path`."""
    path = state_dir / SOCKET_NAME
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    descriptor = os.open(state_dir, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_NAME}"
    finally:
        os.close(descriptor)
