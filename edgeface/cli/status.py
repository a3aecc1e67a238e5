"""edgeface status: show the door's health, or each person's access status."""

import argparse

import msgspec

from edgeface.access.authorization import DoorConditions, evaluate_access
from edgeface.access.decisions import get_reason_code
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.timestamps import format_timestamp
from edgeface.cli.common.active_door import load_active_config
from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.config.file import add_config_argument
from edgeface.config.schema import Config
from edgeface.service import control_socket
from edgeface.service.door_conditions import query_service_conditions, read_offline_conditions
from edgeface.service.formatting import format_access_summary, format_bundle, format_duration
from edgeface.service.messages import Status
from edgeface.storage.door import access_lists, restore_lockout
from edgeface.storage.door.database import DoorDatabase


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface status` to `parser`."""
    view_group = parser.add_mutually_exclusive_group()
    view_group.add_argument(
        "--people", action="store_true", help="list each person's access status and restrictions"
    )
    view_group.add_argument("--check", action="store_true", help="exit 1 on a problem or an alarm")
    parser.add_argument("--json", action="store_true", help="print JSON, one object per line")
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Print the status. If `args.check` is set, return 1 on a door fault or alarm."""
    config = load_active_config(args.config)
    if args.people:
        _print_people(config, args.json)
        return 0
    fields = control_socket.send_request(config.state_dir, "status")
    status = msgspec.convert(fields, Status)
    if args.json:
        print_json(fields)
    else:
        _print_health(config, status)
    return 1 if args.check and (status.problems or status.alarm) else 0


def _print_health(config: Config, status: Status) -> None:
    lock_text: str = "controlled by the panel" if status.lock == "panel" else status.lock
    if status.hold_until:
        lock_text += f" until {format_timestamp(status.hold_until, config.door.zone_info)}"
    rows = [
        ("name", status.name),
        ("running", f"{format_duration(status.uptime)}, {status.frames} frames, {status.version}"),
        ("mode", status.mode or "not set"),
        ("lock", lock_text),
        (
            "lockdown",
            "all access is denied until `edgeface lockdown --undo`" if status.lockdown else None,
        ),
        ("door", status.door),
        ("alarm", status.alarm),
        ("bundle", format_bundle(status.bundle, config.door.zone_info)),
        *(("problem", problem) for problem in status.problems.values() or ["none"]),
    ]
    for label, text in rows:
        if text:
            print_text(f"{label:8} {text}")


def _print_people(config: Config, as_json: bool) -> None:
    rules = config.build_rules()
    with DoorDatabase(config.state_dir, create=False) as database:
        try:
            conditions = query_service_conditions(config)
        except control_socket.ServiceNotRunningError:
            print_stderr(
                "the service is not running, so all access is denied; "
                "showing the access rights stored in the door database"
            )
            conditions = read_offline_conditions(config, database)
        access_records = access_lists.list_people(database)
        if lockout_reason := restore_lockout.get_lockout_reason(database):
            print_stderr(lockout_reason)
    for access in access_records:
        if as_json:
            print_json(_build_person_record(access, config, conditions))
        else:
            print_text(format_access_summary(access, rules, conditions, config.door.zone_info))
    if access_records and not any(
        access.member.groups == "all" or access.list_groups_for_door(rules.door)
        for access in access_records
    ):
        print_stderr(f"nobody's groups include {rules.door!r}; `edgeface group set` adds this door")


def _build_person_record(
    access: EffectiveAccess, config: Config, conditions: DoorConditions
) -> dict[str, object]:
    denial_reason = evaluate_access(access, config.build_rules(), conditions)
    last_day = access.member.last_day
    return {
        "id": access.id,
        "name": access.name,
        "revoked": access.is_revoked,
        "schedule": next(iter(access.schedules), None),
        "last_day": last_day.isoformat() if last_day else None,
        "since": access.compute_start_time(config.door.zone_info),
        "until": access.until,
        "has_card": bool(access.card),
        "has_pin": bool(access.pin),
        "mode": access.member.mode,
        "groups": access.member.groups,
        "limits": [
            restriction._asdict()
            for restriction in access.iter_restrictions(config.door.name, config.door.zone_info)
        ],
        "refusal": denial_reason,
        "code": denial_reason and get_reason_code(denial_reason),
    }
