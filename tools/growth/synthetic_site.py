"""Builds a site of a given size, whose doors are state directories on this machine."""

import os
import random
import shlex
import shutil
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import Self

from msgspec import structs

from edgeface.access.access_list import Group, Holiday
from edgeface.access.audit_entry import AuditEntry
from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.bundle.trust import write_trusted_keys
from edgeface.common.names import normalize_name
from edgeface.protocol.client.connection import LOCAL_ADDRESS
from edgeface.site import doors
from edgeface.site.site_discovery import open_site
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import AccessAttributes, PersonRecord
from tests.ports import reserve_port
from tests.service.harness import EDGEFACE_COMMAND, DoorHarness
from tools.growth.measurement import TIME_COMMAND

PHOTOS_PER_PERSON = 3
FIRST_CARD_NUMBER = 100_000
_GROUPS_PER_MEMBER = 3


@dataclass(frozen=True)
class SiteSize:
    """The dimensions of a site. `face_count` people have photos; `member_count` have cards."""

    member_count: int = 300
    group_count: int = 15
    holiday_count: int = 10
    door_count: int = 3
    event_count: int = 20_000
    face_count: int = 15

    def scale_by(self, factor: int, fixed_dimensions: Container[str] = ()) -> Self:
        """Return this size with each field outside `fixed_dimensions` multiplied by `factor`."""
        return type(self)(
            *(
                count if name in fixed_dimensions else factor * count
                for name, count in asdict(self).items()
            )
        )


@dataclass(frozen=True)
class SyntheticSite:
    """A site in `directory`. `local_door` is "Door 0", and "Door N" has the address "doorN"."""

    directory: Path
    size: SiteSize
    site: Site
    local_door: DoorHarness
    door_web_port: int
    unenrolled_directories: list[Path]  # the photo directories of people who are not members
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def record_failure(self, operation: str) -> Iterator[None]:
        """Append an exception of `operation` to `failures`, so that other measurements continue."""
        try:
            yield
        except Exception as error:
            self.failures.append(f"{operation} at {self.size.member_count} members: {error!r}")

    def set_doors_reachable(self, is_reachable: bool) -> None:
        """Make every door other than `local_door` reachable or offline."""
        os.environ["EDGEFACE_SSH"] = (
            shlex.join(["sh", str(self.directory / "ssh.sh")]) if is_reachable else "false"
        )


def build_site(directory: Path, size: SiteSize, people_directories: list[Path]) -> SyntheticSite:
    """Create a site of `size`, and point the environment at it. The audit logs are empty."""
    (photo_directory := directory / "photos").mkdir(parents=True)
    os.environ["EDGEFACE_HOME"] = str(directory / "home")
    os.environ["EDGEFACE_CONFIG"] = str(directory / LOCAL_ADDRESS / "door.toml")
    os.environ["EDGEFACE_PASSPHRASE"] = "benchmark passphrase"
    for person_directory in people_directories[: size.face_count]:
        (target_directory := photo_directory / person_directory.name).mkdir()
        for photo in sorted(person_directory.iterdir())[:PHOTOS_PER_PERSON]:
            shutil.copy(photo, target_directory)
    site, port = open_site(photo_directory, "bench"), reserve_port()
    local_door = create_door(directory / LOCAL_ADDRESS, "Door 0", web={"port": port})
    doors.add_door(site, LOCAL_ADDRESS)
    for index in range(1, size.door_count):
        create_door(directory / f"door{index}", f"Door {index}")
        doors.add_door(site, f"door{index}")
    # A replacement for ssh: it runs the door's side locally, and writes its usage to a file.
    (directory / "ssh.sh").write_text(
        f'while [ "$1" != -- ]; do shift; done; cd {shlex.quote(str(directory))}/"$2" && '
        f"exec {shlex.join([*TIME_COMMAND, 'usage', *EDGEFACE_COMMAND])} remote --config door.toml"
    )
    add_members_and_rules(site, size)
    result = SyntheticSite(directory, size, site, local_door, port, people_directories[-4:])
    result.set_doors_reachable(True)
    return result


def create_door(directory: Path, name: str, **sections: object) -> DoorHarness:
    """Create the configuration of a door that trusts this host's signing key."""
    door = DoorHarness(directory, door={"name": name}, camera={"fps": 1}, **sections)
    write_trusted_keys(door.state_dir, [get_public_key(load_signing_key())])
    return door


def add_members_and_rules(site: Site, size: SiteSize) -> None:
    """Add card holders in random groups, groups with distinct schedules, and holidays."""
    rng = random.Random(0)
    group_names = [f"Group {index}" for index in range(size.group_count)]
    # No rule names the last door, so that it can be deleted.
    door_names = [f"Door {index}" for index in range(max(1, size.door_count - 1))]
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        snapshot.settings = structs.replace(snapshot.settings, has_had_groups=True)
        for index, name in enumerate(group_names):
            group_doors = tuple(rng.sample(door_names, rng.randint(1, len(door_names))))
            hours = f"Mon-Sat 0{index % 9}:{index % 59:02}-22:00"
            snapshot.groups[normalize_name(name)] = Group(
                name, group_doors if index % 2 else "all", hours
            )
        for index in range(size.holiday_count):
            day, name = date.today() + timedelta(3 * index + 1), f"Holiday {index}"
            holiday_groups = "all" if index % 2 else (rng.choice(group_names[2:]),)
            snapshot.holidays[normalize_name(name)] = Holiday(
                name, day, day, "never", holiday_groups, "all"
            )
        for index in range(size.member_count):
            attributes = AccessAttributes(
                card=str(FIRST_CARD_NUMBER + index),
                mode="card",
                groups=tuple(rng.sample(group_names, _GROUPS_PER_MEMBER)),
            )
            name = f"Mémber {index}"
            person_id = snapshot.allocate_person_id(name)
            transaction.update_person(
                PersonRecord(person_id, name, is_authorized=True, admin_attributes=attributes)
            )
            transaction.append_journal_entry("added", person=person_id)


def generate_events(site: Site, event_count: int, first_number: int = 1) -> Iterator[AuditEntry]:
    """Yield `event_count` events of random members of `site`, 5 s apart and ending now."""
    rng, people = random.Random(0), list(site.read_snapshot().people.values())
    start_time_ms = round(1000 * time.time()) - 5000 * event_count
    for index in range(event_count):
        person = rng.choice(people)
        yield AuditEntry(
            number=first_number + index,
            time_ms=start_time_ms + 5000 * index,
            action=rng.choices(("unlock", "deny", "lock", "alarm"), (890, 99, 10, 1))[0],
            reason="card",
            actor="reader",
            person=person.id,
            name=person.name,
        )
