"""edgeface serve: run the console."""

import argparse
import importlib.util
import signal
import threading
from pathlib import Path

from edgeface.cli.common.links import print_link
from edgeface.cli.common.output import print_stderr
from edgeface.common.errors import UsageError
from edgeface.protocol.client.connection import validate_address
from edgeface.site import doors
from edgeface.site.site_discovery import open_site, select_photo_directory
from edgeface.storage.console import admins
from edgeface.storage.console.database import URL_SETTING
from edgeface.storage.site.database import Site
from edgeface.web.console.address import (
    DEFAULT_PORT,
    ConsoleAddress,
    compute_certificate_fingerprint,
)
from edgeface.web.console.admin_console import AdminConsole
from edgeface.web.console.lifecycle import resolve_certificate, run_console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface serve` to `parser`."""
    parser.add_argument(
        "photos",
        nargs="?",
        type=Path,
        metavar="PHOTOS",
        help="the site's photo directory, which may be empty or new (default: "
        "this computer's site)",
    )
    parser.add_argument(
        "--listen",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="bind address; 0.0.0.0 allows other devices to connect (default: loopback only)",
    )
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help=f"default: {DEFAULT_PORT}")
    parser.add_argument(
        "--door", action="append", default=[], metavar="DOOR", help="add this door, if it is new"
    )
    parser.add_argument("--name", help="the site name shown to invitees; saved for later runs")
    parser.add_argument(
        "--cert", type=Path, metavar="FILE", help="TLS certificate (default: self-signed)"
    )
    parser.add_argument("--key", type=Path, metavar="FILE", help="the certificate's private key")
    parser.add_argument("--url", help="the public URL, if it differs from the bind address")
    parser.add_argument(
        "--proxy",
        action="append",
        default=[],
        metavar="ADDRESS",
        help="address of a reverse proxy whose X-Forwarded-For header is trusted",
    )


def run_command(args: argparse.Namespace) -> int:
    """Validate the options in `args` and serve the console until SIGINT or SIGTERM."""
    if (args.cert is None) != (args.key is None):
        raise UsageError(
            "--cert and --key must be specified together, got only "
            f"{'--cert' if args.cert else '--key'}"
        )
    if args.proxy and not args.url:
        raise UsageError(
            "--proxy requires --url, the public URL that browsers use, "
            f"such as https://doors.example.org; got --proxy {', '.join(map(str, args.proxy))}"
        )
    certificate_paths = args.cert and (args.cert, args.key)
    address = ConsoleAddress(args.listen, args.port, certificate_paths, args.url, tuple(args.proxy))
    # Report a missing training dependency at startup, not at the first photo upload.
    for module_name in ("onnx", "scipy", "sklearn"):
        if importlib.util.find_spec(module_name) is None:
            raise ModuleNotFoundError(name=module_name)
    new_door_addresses = list(map(validate_address, args.door))
    site = open_site(select_photo_directory(args.photos, create=True), "console")
    serve_console_until_stopped(site, address, args.name, new_door_addresses)
    return 0


def serve_console_until_stopped(
    site: Site, address: ConsoleAddress, site_name: str, new_door_addresses: list[str]
) -> None:
    """Add `new_door_addresses` to `site`, and serve its console until SIGINT or SIGTERM."""
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    with run_console(site, address, site_name) as console:
        for door_address in new_door_addresses:
            doors.add_door(site, door_address)
        print_startup_info(console)
        while not stop_event.wait(1):  # on Windows, an untimed wait blocks signal handlers
            pass


def print_startup_info(console: AdminConsole) -> None:
    """Record and print the URL of `console`, with a setup link if there is no admin yet."""
    address, url = console.address, console.address.get_public_url()
    print_stderr(f"serving {console.site.photo_directory}")
    if not address.is_remotely_reachable:
        print_stderr(
            "listening on loopback only; to allow phones and other devices, add --listen 0.0.0.0"
        )
    if not address.certificate and (
        self_signed_paths := resolve_certificate(console.site, address)
    ):
        print_stderr(
            "browsers will warn once about the self-signed certificate, whose SHA-256 fingerprint "
            "is " + compute_certificate_fingerprint(self_signed_paths[0])
        )
    with console.open_database() as database:
        database.set_setting(URL_SETTING, url)
        link_secret = admins.create_first_admin_link(database)
    print_link("the console", url, show_qr_code=address.is_remotely_reachable and not link_secret)
    if link_secret:
        setup_url = admins.build_password_link_url(url, link_secret)
        print_link(
            "to create the first admin account, open",
            setup_url,
            show_qr_code=address.is_remotely_reachable,
        )
