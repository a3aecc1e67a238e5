import shutil
from datetime import datetime

import pytest

from edgeface.access.authorization import get_restriction_denial_reason
from edgeface.bundle.archive import read_bundle
from edgeface.site import doors
from edgeface.site.site_discovery import open_site
from edgeface.storage.door import access_lists
from edgeface.train.dataset.demo_photos import SUBJECTS
from tests.provision.harness import edgeface, network, new_door
from tests.site.in_process_doors import CARD_READER, use_in_process_doors

__all__ = ["edgeface", "network", "new_door"]


class SiteFixture:
    """A photo directory and the bundle that is trained from it."""

    def __init__(self, directory, orl, edgeface):
        self.photo_directory, self.bundle = directory / "photos", directory / "door.edgeface"
        self._orl, self._edgeface = orl, edgeface

    def list_sample_images(self, subject, numbers=(1, 2, 3)):
        return [self._orl / SUBJECTS[subject] / f"{number}.pgm" for number in numbers]

    def add_person_photos(self, name, subject, numbers=(1, 2, 3)):
        (self.photo_directory / name).mkdir(parents=True)
        for image_path in self.list_sample_images(subject, numbers):
            shutil.copy(image_path, self.photo_directory / name)

    def write_roster(self, text, name="roster.csv"):
        (self.photo_directory / name).write_text(text, "utf-8")
        return self.photo_directory / name

    def train(self, *options, expected_exit_code=0):
        return self._edgeface(
            "train", self.photo_directory, "-o", self.bundle, *options, status=expected_exit_code
        )

    def read_enrolled_people(self):
        return {person.name: person for person in read_bundle(self.bundle).manifest.people}

    def read_access_entries(self):
        return {member.name: member for member in read_bundle(self.bundle).manifest.access.members}

    def read_active_names(self):
        return {
            name for name, member in self.read_access_entries().items() if member.status == "active"
        }

    def read_file_contents(self):
        paths = (self.bundle, *self.photo_directory.rglob("*"))
        return {
            path: path.is_file() and path.read_bytes()
            for path in paths
            if ".edgeface-site" not in path.parts
        }

    def back_up(self):
        """Copy the photo directory, and return a function that restores the copy."""
        backup_directory = self.bundle.parent / "backup/photos"
        shutil.copytree(self.photo_directory, backup_directory)

        def restore_backup():
            shutil.rmtree(self.photo_directory)
            shutil.copytree(backup_directory, self.photo_directory)

        return restore_backup

    def delete_hidden_files(self):
        for path in list(self.photo_directory.rglob(".*")):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def open_site(self):
        return open_site(self.photo_directory, "test")


@pytest.fixture(scope="session")
def warm_cache(scene):
    """Return a cache of optimised networks, which take longer to build than a small model."""
    return scene.bundle.parent / "home" / "cache"


@pytest.fixture
def untrained_site(edgeface, orl, home, warm_cache, tmp_path):
    """Return a `SiteFixture` with photos of Grace and Linus."""
    shutil.copytree(warm_cache, home / "cache", ignore=shutil.ignore_patterns("people"))
    fixture = SiteFixture(tmp_path, orl, edgeface)
    fixture.add_person_photos("Grace", 1)
    fixture.add_person_photos("Linus", 2)
    return fixture


@pytest.fixture
def site(untrained_site):
    """Return a `SiteFixture` trained on Grace and Linus."""
    untrained_site.train()
    return untrained_site


@pytest.fixture
def local_door(new_door, monkeypatch):
    """Return a stopped door at the address `local`."""
    door = new_door()
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    return door


@pytest.fixture
def front_door(new_door, tmp_path):
    """Return a stopped door at the address `front`. Every door is reached without ssh."""
    with use_in_process_doors(tmp_path):
        yield new_door("front")


@pytest.fixture
def get_authorized_names():
    """Return a function that lists the names that a door's database grants access to."""

    def list_authorized_names(door, timestamp=None, door_name="Door"):
        now = (datetime.fromisoformat(timestamp) if timestamp else datetime.now()).astimezone()
        with door.open_database() as database:
            return {
                person.name
                for person in access_lists.list_people(database)
                if get_restriction_denial_reason(person, door_name, now) is None
            }

    return list_authorized_names


@pytest.fixture
def site_without_photos(tmp_path):
    """Return a `Site` of three people without photos, for tests of the admin actions."""
    from edgeface.site.source_import import refresh_site

    for name in ("Ada", "José", "Bo"):
        (tmp_path / "photos" / name).mkdir(parents=True)
    site = open_site(tmp_path / "photos", "test")
    refresh_site(site)
    return site


@pytest.fixture
def add_door(edgeface, site_without_photos, new_door, tmp_path):
    """Return a function that adds a door to `site_without_photos`, and sends it the access list."""

    def create_door(address, reader=CARD_READER, **door_settings):
        door = new_door(address, door={"name": address, **door_settings}, reader=reader)
        (result,) = doors.push_access_list(site_without_photos, [address])
        assert result.revision_number
        return door

    with use_in_process_doors(tmp_path):
        yield create_door
