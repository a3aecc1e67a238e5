"""Random enrolments, revocations, erasures, kills and restores, for members who enter by face.

A reference model tracks whether each face was granted access. After every step, each face is
evaluated against each door's bundle, database and policy.
"""

import itertools
import shutil
from contextlib import closing
from dataclasses import dataclass, field

from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from edgeface.access.decisions import DecisionAction
from edgeface.access.policy import AccessPolicy
from edgeface.access.recognition_events import RecognitionEvent, RecognitionResult
from edgeface.bundle.slots import SlotManager
from edgeface.config.file import load_config
from edgeface.model.gallery import GalleryMatcher
from edgeface.service.clock import WallClock
from edgeface.service.repository import DoorRepository
from edgeface.storage.door.database import StorageError
from edgeface.train.dataset.demo_photos import SUBJECTS
from tests.site.door_queries import parse_records
from tests.site.state_machine.command_runner import is_online, set_online

DOORS = ("front", "back")
FACES = range(5)  # face 0 is never erased, so that training always has a subject
ROSTER_ROW_SUFFIXES = {"granted": ",\n", "expired": ",2001-01-01\n"}
door_names, face_indices = st.sampled_from(DOORS), st.sampled_from(FACES)
kill_steps = st.none() | st.integers(1, 45)


@dataclass
class FaceDoorModel:
    harness: object
    # Upper bound on the faces granted access in the lists sent to the door.
    possibly_granted: set = field(default_factory=set)
    revoked: set = field(default_factory=set)  # revoked by a command at this door
    granted_faces: set = field(default_factory=set)
    is_locked_out: bool = False
    backup: object = None

    @property
    def is_online(self):
        return is_online(self.harness)


class FaceStateMachine(RuleBasedStateMachine):
    def __init__(self, runner, orl, probes, new_door):
        super().__init__()
        self.runner, self.orl, self.probes = runner, orl, probes
        self.directory = directory = runner.directory
        self.photo_directory, self.bundle = directory / "photos", directory / "door.edgeface"
        self.doors = {name: FaceDoorModel(new_door(f"{directory.name}/{name}")) for name in DOORS}
        self.name_counter = itertools.count()
        self.names = {}  # current name by enrolled face
        self.aliases = {face: [] for face in FACES}  # every name that a face has had
        self.roster_rows = None  # row type by face; None without a roster
        self.revoked, self.duplicated_faces = set(), set()
        self.possibly_granted = set()  # upper bound on the site database's grants
        self.output, self.is_synchronized = "", False

    # Admin actions.

    def run_command(self, *argv, door=None, kill_step=None):
        """Run `edgeface` and return whether it succeeded."""
        status, output = self.runner.run_command(
            *argv, door=door and door.harness, kill_step=kill_step
        )
        self.output += output
        return status == 0

    def run_site_command(self, *argv, kill_step=None):
        """Run a site command, which may import the directories and roster and sync the doors."""
        self.possibly_granted |= self.get_granted_faces()
        succeeded = self.run_command(*argv, "--photos", self.photo_directory, kill_step=kill_step)
        for door in self.doors.values():
            door.possibly_granted |= self.possibly_granted if door.is_online else set()
        return succeeded

    def get_granted_faces(self):
        listed_faces = {
            face
            for face in self.names
            if self.roster_rows is None or self.roster_rows.get(face) == "granted"
        }
        return listed_faces - self.revoked

    def remove_grant(self, face):
        self.possibly_granted.discard(face)
        for door in self.doors.values():
            door.possibly_granted -= {face} if door.is_online else set()

    def allocate_name(self, face):
        self.aliases[face].append(f"Person{next(self.name_counter):03}")
        return self.aliases[face][-1]

    def list_sample_images(self, face, numbers=(1, 2, 3)):
        return [self.orl / SUBJECTS[face] / f"{number}.pgm" for number in numbers]

    def add_person_directory(self, name, image_paths):
        (self.photo_directory / name).mkdir(parents=True)
        for image_path in image_paths:
            shutil.copy(image_path, self.photo_directory / name)

    def write_roster(self):
        if self.roster_rows is not None:
            lines = (
                self.names[face] + ROSTER_ROW_SUFFIXES[row]
                for face, row in self.roster_rows.items()
                if face in self.names
            )
            (self.photo_directory / "roster.csv").write_text("name,expires\n" + "".join(lines))

    @initialize(has_roster=st.booleans())
    def initialize_site(self, has_roster):
        for face in FACES[:3]:
            self.names[face] = self.allocate_name(face)
            self.add_person_directory(self.names[face], self.list_sample_images(face))
        self.roster_rows = dict.fromkeys(self.names, "granted") if has_roster else None
        self.write_roster()
        self.publish_site()

    @rule(face=face_indices, kill_step=kill_steps)
    def enrol_person(self, face, kill_step):
        if face not in self.names:
            self.names[face] = self.allocate_name(face)
            argv = (
                "enrol",
                self.names[face],
                *self.list_sample_images(face),
                "--consent",
                "--no-train",
            )
            assert self.run_site_command(*argv, kill_step=kill_step) or self.run_site_command(
                *argv
            ), self.output

    @rule(face=face_indices)
    def add_revoked_face_under_second_name(self, face):
        if face in self.revoked - self.duplicated_faces:
            self.duplicated_faces.add(face)
            self.add_person_directory(
                self.allocate_name(face), self.list_sample_images(face, (4, 5, 6))
            )

    @rule(face=face_indices, by_command=st.booleans())
    def rename_person(self, face, by_command):
        if face in self.names:
            old_name, self.names[face] = self.names[face], self.allocate_name(face)
            if by_command:
                self.run_site_command("people", "rename", old_name, self.names[face])
            if (self.photo_directory / old_name).exists():
                assert not by_command, self.output
                (self.photo_directory / old_name).rename(self.photo_directory / self.names[face])
            self.write_roster()

    @rule(face=face_indices, row=st.sampled_from([*ROSTER_ROW_SUFFIXES, None]))
    def edit_roster(self, face, row):
        if self.roster_rows is None:
            self.roster_rows = dict.fromkeys(self.names, "granted")
        self.roster_rows.pop(face, None)
        if row and face in self.names:
            self.roster_rows[face] = row
        self.write_roster()
        self.publish_site()

    @precondition(lambda self: self.roster_rows is not None)
    @rule(other_name=st.sampled_from(["roster (1).csv", "../elsewhere.csv"]))
    def run_with_missing_roster(self, other_name):
        (self.photo_directory / "roster.csv").rename(self.photo_directory / other_name)
        assert not self.run_command("train", self.photo_directory, "-o", self.bundle)
        self.run_site_command("deploy")
        (self.photo_directory / other_name).rename(self.photo_directory / "roster.csv")

    @rule(face=face_indices, kill_step=kill_steps)
    def revoke_person(self, face, kill_step):
        if face in self.names:
            if kill_step:
                self.run_site_command("revoke", self.names[face], kill_step=kill_step)
            self.run_site_command("revoke", self.names[face])
            self.revoked.add(face)
            self.remove_grant(face)

    @rule(face=face_indices, door=door_names)
    def revoke_at_door(self, face, door):
        door = self.doors[door]
        if face in door.granted_faces:
            assert any(
                self.run_command("revoke", name, door=door) for name in self.aliases[face]
            ), self.output
            door.revoked.add(face)

    @rule(face=st.sampled_from(FACES[1:]), kill_step=kill_steps)
    def erase_person(self, face, kill_step):
        if face in self.names and face not in self.duplicated_faces:
            argv = "erase", self.names[face], "--delete-photos"
            if kill_step:
                self.run_site_command(*argv, kill_step=kill_step)
            succeeded = self.run_site_command(*argv)
            assert succeeded or not all(door.is_online for door in self.doors.values()), self.output
            del self.names[face]
            self.revoked.discard(face)
            self.remove_grant(face)
            (self.roster_rows or {}).pop(face, None)
            # The template is deleted, so enrolling the same face again is a new grant.
            for door in self.doors.values():
                door.revoked.discard(face)

    @rule(kill_step=st.integers(1, 45), command=st.sampled_from(["train", "deploy"]))
    def kill_command(self, kill_step, command):
        self.possibly_granted |= self.get_granted_faces()
        if command == "train":
            self.run_command("train", self.photo_directory, "-o", self.bundle, kill_step=kill_step)
        else:
            self.train_site()
            self.run_site_command("deploy", self.bundle, *DOORS, kill_step=kill_step)

    def train_site(self):
        assert self.run_command("train", self.photo_directory, "-o", self.bundle), self.output
        self.possibly_granted = self.get_granted_faces()

    @rule()
    def publish_site(self):
        self.train_site()
        deployed = self.run_site_command("deploy", self.bundle, *DOORS)
        assert deployed == all(door.is_online for door in self.doors.values()), self.output
        for door in self.doors.values():
            door.possibly_granted = (
                set(self.possibly_granted) if door.is_online else door.possibly_granted
            )
        self.is_synchronized = True
        self.check_site_matches_doors()

    def check_site_matches_doors(self):
        _, output = self.runner.run_command("people", "--json", "--photos", self.photo_directory)
        site_people = parse_records(output)
        for address, door in self.doors.items():
            if door.is_online:
                _, output = self.runner.run_command(
                    "status", "--people", "--json", door=door.harness
                )
                door_people = parse_records(output)
                for name, person in site_people.items():
                    assert person["access"][address] == door_people[name]["code"], (address, name)

    @rule(door=door_names)
    def toggle_door_connection(self, door):
        set_online(self.doors[door].harness, not self.doors[door].is_online)

    @rule(door=door_names)
    def roll_back_door(self, door):
        self.run_command("rollback", door=self.doors[door])

    @rule(door=door_names, kill_step=st.none() | st.integers(1, 8))
    def back_up_door(self, door, kill_step):
        door, path = self.doors[door], self.directory / f"{next(self.name_counter)}.backup"
        if self.run_command("backup", path, door=door, kill_step=kill_step):
            door.backup = path

    @rule(door=door_names, replace=st.booleans(), kill_step=st.none() | st.integers(1, 20))
    def restore_door(self, door, replace, kill_step):
        door = self.doors[door]
        if door.backup:
            argv = "restore", door.backup, *(["--replace"] if replace else [])
            self.run_command(*argv, door=door, kill_step=kill_step)
            door.is_locked_out = True

    @rule(door=door_names, leave_empty_file=st.booleans())
    def delete_door_database(self, door, leave_empty_file):
        door = self.doors[door]
        for path in door.harness.state_dir.glob("door.db*"):
            path.unlink()
        if leave_empty_file:
            (door.harness.state_dir / "door.db").touch()
        assert not self.run_command("log", "--verify", door=door)
        door.is_locked_out, door.possibly_granted = True, set()

    @precondition(
        lambda self: any(door.is_locked_out and door.is_online for door in self.doors.values())
    )
    @rule()
    def confirm_restores(self):
        self.publish_site()
        for door in self.doors.values():
            if door.is_locked_out and door.is_online:
                for face in door.revoked & self.names.keys():
                    assert self.run_command("revoke", self.names[face], door=door), self.output
                assert self.run_command("restore", "--confirm", door=door), self.output
                door.is_locked_out = False

    # Door behaviour.

    def evaluate_door_access(self, door):
        config, slots = load_config(door.harness.config_path), SlotManager(door.harness.state_dir)
        slot = slots.read_index().current
        if not (manifest := slot and slots.read_manifest(slot)):
            return set()
        granted_faces, matcher = set(), GalleryMatcher(manifest.gallery)
        with closing(DoorRepository(config.state_dir, WallClock(config.door))) as repository:
            repository.set_manifest(manifest)
            policy = AccessPolicy(config.build_rules(), repository)
            for face, embedding in self.probes.items():
                if (match := matcher(embedding)).is_accepted:
                    person_id = manifest.people[match.nearest_index].id
                    event = RecognitionEvent(
                        0.0, face, RecognitionResult.LIVE, person_id, embedding=embedding
                    )
                    try:
                        if DecisionAction.UNLOCK in [
                            decision.action for decision in policy.handle_recognition(event)
                        ]:
                            granted_faces.add(face)
                    except StorageError:
                        return set()
        return granted_faces

    @invariant()
    def check_access_matches_grants_and_losses_are_reported(self):
        output, self.output = self.output, ""
        is_synchronized, self.is_synchronized = self.is_synchronized, False
        for name, door in self.doors.items():
            previously_granted, door.granted_faces = (
                door.granted_faces,
                self.evaluate_door_access(door),
            )
            assert door.granted_faces <= door.possibly_granted - door.revoked, (name, output)
            self.runner.counts["granted"] += len(door.granted_faces)
            if is_synchronized and door.is_online and not door.is_locked_out:
                assert door.granted_faces == self.get_granted_faces() - door.revoked, (name, output)
            is_exempt = "KILLED" in output or (
                door.is_locked_out and ("locked" in output or "lost" in output)
            )
            for face in () if is_exempt else previously_granted - door.granted_faces:
                assert any(alias in output for alias in self.aliases[face]), (name, face, output)
