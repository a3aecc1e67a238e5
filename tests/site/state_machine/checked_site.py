"""Runs site commands against two doors, and checks each result against the reference model."""

import itertools
import re
from dataclasses import dataclass, field

from edgeface.access.decisions import DecisionReason
from tests.site.door_queries import parse_records, present_credential
from tests.site.state_machine.access_model import AccessModel
from tests.site.state_machine.command_runner import is_online

_DETAIL_PATTERN = re.compile(r"(?m)^  (?!note:)(.+?) at (.+?): ([^(\n]+?) -> ([^(\n]+) \(")
_GRANTED = "may enter now"


@dataclass
class DoorModel:
    harness: object
    id: int
    name: str  # the name in the site database
    configured_name: str
    reported_name: str
    access: AccessModel = field(default_factory=AccessModel)  # as last received
    is_synchronized: bool = False  # access list and door state are both synced
    is_locked_out: bool = False
    backup: object = None

    @property
    def address(self):
        return self.harness.directory.name


class CheckedSite:
    """A site, its `model`, and the four invariants checked after every command."""

    def __init__(self, runner):
        self.runner, self.photo_directory = runner, runner.directory / "photos"
        self.photo_directory.mkdir(parents=True)
        self.model, self.doors, self.issued_cards = AccessModel(), [], []

    def run_command(self, *argv):
        """Run a site command, and return its exit status and output."""
        return self.runner.run_command(*argv, "--photos", self.photo_directory)

    def assert_change_is_rejected(self, *argv):
        """Check that the command and its dry run fail. `check_doors` shows that nothing changed."""
        for options in (["--dry-run"], []):
            status, output = self.run_command(*argv, *options)
            assert status == 1 and "NOT IN FORCE" not in output, (argv, output)

    def apply_change(self, *argv, has_dry_run=True, has_rejected_row=False):
        """Run a command whose effect is already in `model`; check its preview and exit status."""
        old_reasons = {
            door.name: (door, self._read_reasons(door))
            for door in self.doors
            if has_dry_run and door.is_synchronized and is_online(door.harness)
        }
        preview = self.run_command(*argv, "--dry-run")[1] if has_dry_run else ""
        status, output = self.run_command(*argv)
        is_in_force = all(is_online(door.harness) for door in self.doors)
        assert (status == 0) == (is_in_force and not has_rejected_row), (argv, output)
        self.record_sync()
        if has_dry_run:
            assert _parse_preview(preview) == _parse_preview(output), (argv, preview, output)
        for name, (door, reasons) in old_reasons.items():
            actual_changes = {
                (person, before, after)
                for person, after in self._read_reasons(door).items()
                if (before := reasons.get(person, self._get_unlisted_reason(door))) != after
            }
            assert _parse_preview(preview).get(name, set()) == actual_changes, (argv, preview)
            self.runner.counts["previewed"] += len(actual_changes)

    def record_sync(self):
        """Record that each online door has received `model`, and has reported its state."""
        for door in self.doors:
            door.is_synchronized = is_online(door.harness)
            if door.is_synchronized:
                door.access = self.model.copy_model()
                if door.reported_name != door.configured_name:
                    door.name = door.reported_name = door.configured_name

    def check_doors(self):
        """Check that each door grants exactly the modelled access, as the site reports."""
        site_people = parse_records(self.run_command("people", "--json")[1])
        for door in self.doors:
            holders = {card: present_credential(door.harness, card) for card in self.issued_cards}
            granted_cards = {card: name for card, name in holders.items() if name}
            expected_cards = {} if door.is_locked_out else door.access.get_granted_cards(door.id)
            assert granted_cards == expected_cards, door.address
            self.runner.counts["granted"] += len(granted_cards)
            if door.is_synchronized:
                assert {
                    name: person["access"][door.name] for name, person in site_people.items()
                } == {name: person["code"] for name, person in self._read_people(door).items()}

    def _read_people(self, door):
        return parse_records(
            self.runner.run_command("status", "--people", "--json", door=door.harness)[1]
        )

    def _read_reasons(self, door):
        return {
            name: person["refusal"] or _GRANTED for name, person in self._read_people(door).items()
        }

    def _get_unlisted_reason(self, door):
        return DecisionReason.RESTORED if door.is_locked_out else DecisionReason.NOT_A_MEMBER


def _parse_preview(output):
    """Return the (person, before, after) triples in `output` that differ, by door name."""
    changes = {}
    for people, doors, before, after in _DETAIL_PATTERN.findall(output):
        for person, door in itertools.product(people.split(", "), doors.split(", ")):
            changes.setdefault(door, set()).add((person, before, after))
    return changes
