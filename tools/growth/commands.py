"""Measures every command whose cost depends on the size of a site."""

import argparse
import importlib
import shlex
from collections.abc import Iterator

from edgeface.cli.main import COMMANDS
from edgeface.storage.door import audit
from tools.growth.measurement import UsageByOperation, measure_command
from tools.growth.synthetic_site import SyntheticSite, generate_events

_UNMEASURED_COMMANDS = {
    *("demo", "reproduce", "bench", "setup"),  # their inputs are fixed
    *("key show", "key backup", "key restore"),  # they read only the key
    *("serve", "run", "remote"),  # measured through their pages, and by each push to a door
}
_STDIN_TEXT = "7391468205\n"  # valid as a PIN and as a password
_OFFLINE_ERROR = "NOT IN FORCE|MAY STILL GRANT ACCESS|now signs with key"
_SETUP_COMMANDS = """
train {photos} -o {bundle}
deploy {bundle} local
deploy
"""
# Only the local door is reachable for these. Each push to N doors sends N whole access lists.
_SITE_COMMANDS = """
train {photos} -o {bundle} --false-accept 0.001
enrol Newcomer {newcomer} --consent --groups 'Group 0'
people list
people list --json
people add Added --mode card --card 77 --groups 'Group 0'
people set Added --hours Mon-Fri
people rename Added Renamed
people card Renamed 78 --add
people groups Renamed 'Group 1'
people admit Renamed
people export {directory}/members.csv
people import {directory}/members.csv --whole --dry-run
people journal
people doors
card block 78
card list
card unblock 78
group list
group set 'Group 0' --hours Mon-Fri --dry-run
group set Everyone --doors all --hours Sun --everyone
group rename Everyone Sundays
group delete Sundays
door list
door add Annex
door rename 'Door 0' Front
door move 'Door 1' elsewhere --dry-run
door delete Annex
holiday add Closed 2099-01-01
holiday list
holiday delete Closed
schedule Renamed Mon-Sat
guest Renamed --for 2d
pin Renamed
delivery add Parcel --doors Front
delivery list
delivery cancel Parcel
revoke Renamed
revoke Renamed --undo
erase Renamed
recover local
admin password Ada
admin link Vic --role viewer --url https://console.example
admin list
admin remove Vic
token create club --scopes people:read
token list
token revoke club
inspect {bundle}
export {bundle} -o {directory}/model.npz
identify {bundle} {photos}
evaluate {bundle} {photos}
replay {bundle} {newcomer}
install {bundle} --no-wait
rollback
status
status --people
unlock
lock
lockdown
lockdown --undo
log
log --person 'Mémber 7'
log --csv {directory}/log.csv
log --verify
doctor
trust
password
backup {directory}/backup
"""
_FINAL_COMMANDS = """
restore {directory}/backup --config {directory}/replacement.toml
key replace local
"""


def list_unmeasured_commands() -> list[str]:
    """Return the commands and subcommands that this module neither runs nor exempts."""
    lines = (_SETUP_COMMANDS + _SITE_COMMANDS + _FINAL_COMMANDS).splitlines()
    return [
        name
        for name in _iter_command_names()
        if name not in _UNMEASURED_COMMANDS
        and not any(f"{line} ".startswith(f"{name} ") for line in lines)
    ]


def measure_setup_commands(site: SyntheticSite) -> UsageByOperation:
    """Train, deploy to every door, fill the local door's log, and take the others offline."""
    usages = _measure_lines(site, _SETUP_COMMANDS)
    site.set_doors_reachable(False)
    with site.local_door.open_database() as database, database.open_transaction(durable=False):
        for entry in generate_events(site.site, site.size.event_count):
            audit.record_entry(
                database,
                entry.action,
                entry.reason,
                entry.actor,
                person=entry.person,
                name=entry.name,
            )
    return usages


def measure_site_commands(site: SyntheticSite) -> UsageByOperation:
    """Run the commands that edit or read `site`. The local door's service must be running."""
    return _measure_lines(site, _SITE_COMMANDS)


def measure_final_commands(site: SyntheticSite) -> UsageByOperation:
    """Run the commands after which `site` is no longer usable."""
    (site.directory / "replacement.toml").write_text('[door]\nstate_dir = "replacement"\n')
    return _measure_lines(site, _FINAL_COMMANDS)


def _measure_lines(site: SyntheticSite, lines: str) -> UsageByOperation:
    paths = {
        "directory": site.directory,
        "photos": site.site.photo_directory,
        "bundle": site.directory / "door.edgeface",
        "newcomer": site.unenrolled_directories[0],
    }
    usages = {}
    for line in lines.strip().splitlines():
        with site.record_failure(line):
            usages[line] = measure_command(
                *(argument.format(**paths) for argument in shlex.split(line)),
                stdin_text=_STDIN_TEXT,
                expected_error=_OFFLINE_ERROR,
            )
    return usages


def _iter_command_names() -> Iterator[str]:
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"edgeface.cli.{command}").add_arguments(parser)
        subcommands = [
            name
            for action in parser._actions
            if isinstance(action, argparse._SubParsersAction)
            for name in action.choices
        ]
        yield from [f"{command} {name}" for name in subcommands] or [command]
