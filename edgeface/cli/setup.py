"""edgeface setup: provision this host as a door, or apply changed settings."""

import argparse
import contextlib
import getpass
import os
import sys
from dataclasses import replace
from pathlib import Path

from edgeface.bundle.trust import parse_public_key, read_trusted_keys
from edgeface.cli.common import prompts
from edgeface.cli.common.output import print_text
from edgeface.common.boards import list_profile_names
from edgeface.common.errors import MissingResourceError, NotPermittedError, UsageError
from edgeface.config.file import SYSTEM_STATE_DIR
from edgeface.config.schema import Config
from edgeface.provision.checks.stream_compression import probe_stream_compression
from edgeface.provision.settings import RELAY_CHOICES, BrokerOptions, SetupOptions, parse_broker_url
from edgeface.provision.setup import load_existing_config, provision_door
from edgeface.provision.target_system import TargetSystem

MODES = {
    "face": "a face alone; a video of an enrolled person on a screen may unlock the door",
    "face+card": "a face, and their card at a Wiegand reader",
    "face+pin": "a face, and their PIN at a Wiegand keypad",
    "face+card-or-pin": "a face, and their card or PIN",
    "face+phone": "a face, soon after Home Assistant detects their phone's arrival; "
    "requires [mqtt]",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface setup` to `parser`."""
    parser.add_argument(
        "--mode", choices=MODES, help="the credentials required for access; there is no default"
    )
    parser.add_argument(
        "--relay",
        choices=RELAY_CHOICES,
        help="the output level that unlocks the door, or hub for a smart lock",
    )
    parser.add_argument("--relay-pin", type=int, metavar="GPIO", help="default 17")
    parser.add_argument(
        "--camera",
        metavar="SOURCE",
        help="ribbon, /dev/v4l/by-id/..., or rtsp or http to be prompted for a URL",
    )
    parser.add_argument(
        "--broker",
        metavar="URL",
        help="the MQTT broker: mqtt://USER@HOST[:PORT], or mqtts://... for TLS; "
        "the password is prompted for, or read from EDGEFACE_BROKER_PASSWORD",
    )
    parser.add_argument(
        "--console",
        action=argparse.BooleanOptionalAction,
        help="also run the console on this machine, so that no separate admin host is needed",
    )
    parser.add_argument("--name", help="the door's name")
    parser.add_argument(
        "--trust", metavar="KEY", help="the public key that `edgeface key` prints on the admin host"
    )
    parser.add_argument(
        "--admin", metavar="USER", help="the user allowed to deploy over ssh (default: you)"
    )
    parser.add_argument(
        "--profile", choices=list_profile_names(), help="default: detected from the board"
    )
    parser.add_argument(
        "--root", type=Path, default=Path("/"), metavar="DIR", help="set up the system in DIR"
    )


def run_command(args: argparse.Namespace) -> int:
    """Prompt for settings missing from `args`, provision the door and print the remaining steps."""
    system = TargetSystem(args.root.absolute())
    if sys.platform != "linux" or (system.is_local and os.geteuid() != 0):
        raise NotPermittedError(
            "setup requires root on Linux, got "
            f"{'a non-root user' if sys.platform == 'linux' else sys.platform}; "
            "run it on the door, with sudo"
        )
    if not system.root.is_dir():
        raise MissingResourceError(f"--root must be a directory, got {args.root}", root=args.root)
    os.umask(0o022)
    state_dir, existing_config = system.resolve_path(SYSTEM_STATE_DIR), load_existing_config(system)
    mode, relay = args.mode, args.relay
    public_key = None if args.trust is None else parse_public_key(args.trust)
    if mode is None and (existing_config is None or existing_config.door.mode is None):
        mode = prompts.prompt_choice("Which credentials are required for access?", MODES)
    if relay is None and (
        existing_config is None
        or existing_config.lock is None
        or existing_config.lock.driver == "fake"
    ):
        relay = prompts.prompt_choice("How is the lock driven?", RELAY_CHOICES)
    if relay == "hub" and args.relay_pin is not None:
        raise UsageError(f"--relay hub drives no pin; remove --relay-pin {args.relay_pin}")
    broker = _resolve_broker(args.broker, relay, existing_config)
    if public_key is None and not args.console and not read_trusted_keys(state_dir):
        public_key = prompts.prompt_value(
            "The public key that `edgeface key` prints on the admin host", parse_public_key
        )
    options = SetupOptions(
        mode, relay, args.relay_pin, _resolve_camera_source(args.camera), args.name, broker
    )
    admin_user = args.admin or os.environ.get("SUDO_USER")
    profile = args.profile or system.detect_profile()
    for line in provision_door(system, profile, options, public_key, admin_user, args.console):
        print_text(line)

    config = load_existing_config(system)
    assert config is not None
    if warning := config.build_rules().get_mode_warning():
        print(f"to do: {warning}")
    if config.lock is None or config.lock.driver == "fake":
        print("to do: the lock driver is fake until you run `sudo edgeface setup --relay LEVEL`")
    if warning := probe_stream_compression(config):
        print(f"to do: {warning}")
    if not read_trusted_keys(state_dir):
        print("to do: no bundle is accepted until you run `sudo edgeface trust KEY`")
    print("`sudo edgeface doctor` checks the door")
    return 0


def _resolve_broker(
    url: str | None, relay: str | None, config: Config | None
) -> BrokerOptions | None:
    """Parse `url`. If None, prompt when `relay` is "hub" and `config` has no MQTT or webhook."""
    if url is not None:
        broker = parse_broker_url(url)
    elif relay != "hub" or (config and (config.mqtt or config.webhook)):
        return None
    elif prompted_broker := prompts.prompt_value(
        "The hub's MQTT broker: mqtt://USER@HOST, or mqtts://USER@HOST for TLS", parse_broker_url
    ):
        broker = prompted_broker
    else:
        raise UsageError("--relay hub sends unlocks over MQTT; add --broker mqtt://USER@HOST")
    if broker.username is None:
        return broker
    password = os.environ.get("EDGEFACE_BROKER_PASSWORD")
    if password is None and prompts.is_interactive():
        with contextlib.suppress(EOFError):
            password = getpass.getpass(f"The broker's password for {broker.username}: ")
    if password is None:
        raise UsageError(
            f"the broker's user {broker.username!r} needs a password: "
            "use a terminal, or set EDGEFACE_BROKER_PASSWORD"
        )
    return replace(broker, password=password or None)


def _resolve_camera_source(source: str | None) -> str | None:
    """Return `source`, or prompt for the URL if it is "rtsp" or "http".

    sudo logs its command line to the journal, so a URL with a password must not be an argument.
    """
    if source not in ("rtsp", "http"):
        return source
    if url := prompts.prompt_value(f"The camera's URL, {source}://...", str):
        return url
    raise UsageError(
        f"--camera {source} requires a URL: "
        "enter it at a terminal, or set `source` in /etc/edgeface/door.toml"
    )
