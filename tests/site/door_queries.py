"""Reads and edits a stopped door, and parses the `--json` output of the commands."""

import json
import re
import time
from contextlib import closing

from edgeface.access.credentials import Credential
from edgeface.access.decisions import DecisionAction
from edgeface.access.policy import AccessPolicy
from edgeface.config.file import load_config
from edgeface.service.clock import WallClock
from edgeface.service.repository import DoorRepository


def parse_records(output):
    """Return the JSON objects in a command's `output`, by their `name`."""
    records = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    return {record["name"]: record for record in records}


def read_codes(edgeface, door):
    """Return the reason code of each person at `door`, by name."""
    records = parse_records(edgeface("status", "--people", "--json", at=door))
    return {name: record["code"] for name, record in records.items()}


def set_configured_name(door, name):
    """Set `[door] name` in the door.toml of `door`, which must already have a name."""
    text = door.config_path.read_text()
    door.config_path.write_text(re.sub("(?m)^name = .*$", f'name = "{name}"', text, count=1))


def present_credential(door, digits, kind="card"):
    """Return the name of the person for whom `door` unlocks, or None."""
    config = load_config(door.config_path)
    with closing(DoorRepository(door.state_dir, WallClock(config.door))) as repository:
        policy = AccessPolicy(config.build_rules(), repository)
        for decision in policy.handle_credential(Credential(time.monotonic(), kind, digits)):
            if decision.action is DecisionAction.UNLOCK:
                return repository.get_effective_access(decision.person).name
    return None
