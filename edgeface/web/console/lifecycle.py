"""Starts and stops a console."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from edgeface.common.errors import InvalidFileError, InvalidStateError, OperationFailedError
from edgeface.common.files import create_file_lock
from edgeface.storage.console.database import NAME_SETTING
from edgeface.storage.console.secrets import validate_display_name
from edgeface.storage.site.database import Site
from edgeface.web.common.server import BoundedWsgiServer
from edgeface.web.console.address import ConsoleAddress, ensure_self_signed_certificate
from edgeface.web.console.admin_console import AdminConsole
from edgeface.web.console.app import create_app

MAX_REQUEST_BYTES = 32 * 2**20
_THREAD_COUNT = 16
_SOCKET_TIMEOUT_SECONDS = 20  # uploads over a mobile network can stall


@contextlib.contextmanager
def run_console(
    site: Site, address: ConsoleAddress, site_name: str | None = None
) -> Iterator[AdminConsole]:
    """Run the console of `site` at `address` until the block exits. Save `site_name` if given."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_acquire_console_lock(site))
        console = AdminConsole(site, address)
        # Keep one connection open, or SQLite checkpoints the WAL after every request.
        db = stack.enter_context(console.open_database())
        if site_name:
            db.set_setting(NAME_SETTING, validate_display_name(site_name))
        server = _bind_server(console)
        stack.callback(server.stop)
        console.worker.start_threads()
        stack.callback(console.worker.stop_threads)
        threading.Thread(target=server.serve, name="web", daemon=True).start()
        yield console


def resolve_certificate(site: Site, address: ConsoleAddress) -> tuple[Path, Path] | None:
    """Return (certificate file, key file) for `address`, or None if it does not use TLS.

    If `address.certificate` is None, the self-signed certificate of `site` is used.
    """
    if address.certificate or not address.uses_tls:
        return address.certificate
    pem_path = ensure_self_signed_certificate(site.state_dir, address)
    return pem_path, pem_path


def _bind_server(console: AdminConsole) -> BoundedWsgiServer:
    address = console.address
    app, certificate = (
        address.wrap_proxy_middleware(create_app(console)),
        resolve_certificate(console.site, address),
    )
    try:
        server = BoundedWsgiServer(
            app,
            (address.listen, address.port),
            certificate,
            max_body_bytes=MAX_REQUEST_BYTES,
            thread_count=_THREAD_COUNT,
            timeout_seconds=_SOCKET_TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise InvalidFileError(
            f"cannot load the TLS certificate and key (--cert, --key) from "
            f"{' and '.join(map(str, certificate or ()))}: {error}",
            paths=certificate,
        ) from error
    try:
        server.prepare()
    except OSError as error:
        raise OperationFailedError(
            f"cannot listen on {address.listen}, port {address.port}; choose another with "
            f"--listen or --port: {error}",
            listen=address.listen,
            port=address.port,
        ) from error
    return server


@contextlib.contextmanager
def _acquire_console_lock(site: Site) -> Iterator[None]:
    lock = create_file_lock(site.state_dir / "console.running")
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        raise InvalidStateError(
            f"another console is already serving the photo directory {site.photo_directory}",
            photo_directory=site.photo_directory,
        ) from None
    try:
        yield
    finally:
        lock.release()
