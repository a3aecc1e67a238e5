"""Directories that other programs create in the photo directory."""

import shutil

import pytest
from msgspec.structs import replace

from edgeface import load
from edgeface.common.photo_directory import is_reserved_name, strip_conflict_suffix
from edgeface.model.gallery import GalleryMatcher
from edgeface.service.replay import replay
from edgeface.site import directory_import
from edgeface.vision.recordings import read_recording

RESERVED_NAMES = ["train", "#recycle", "@eaDir", "$RECYCLE.BIN", "lost+found", "@Recycle"]


def train_without_reserved_names(site):
    """Train as release 0.2.0 did, which enrolled every visible subdirectory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(directory_import, "is_reserved_name", lambda _: False)
        patch.setattr(
            directory_import, "list_person_directories", lambda path: sorted(path.glob("[!.]*"))
        )
        site.train()


@pytest.mark.parametrize(
    "name",
    [
        "Bob (conflicted copy)",
        "Bob (Ann's conflicted copy 2027-01-08)",
        "Bob (Ann's conflicted copy 2027-01-08 (1))",
        "Bob (conflicted copy 2027-01-08 120000) (2)",
        "Bob (Case Conflict)",
        "Bob (SFConflict ann@example.org 2027-01-08-12-00-00)",
        "Bob.sync-conflict-20270108-120000-ABCDEFG",
        "Bob_conflict-20270108-120000",
        "Bob_LAPTOP_Jan-08-120000-2027_Conflict",
    ],
)
def test_conflict_suffix_is_stripped(name):
    assert strip_conflict_suffix(name) == "Bob"


@pytest.mark.parametrize("name", ["Train", "@ada", "#42", "Bob (2)", "Bob (guest)", "Conflict"])
def test_member_name_is_not_reserved(name):
    assert not is_reserved_name(name)


@pytest.mark.slow
def test_reserved_directories_are_not_enrolled(edgeface, untrained_site):
    for name in (*RESERVED_NAMES, "Linus (conflicted copy)"):
        untrained_site.add_person_photos(name, 0)
    untrained_site.train()
    assert set(untrained_site.read_access_entries()) == {"Grace", "Linus"}
    assert "reserved name" in edgeface("people", "add", "train", status=2)


@pytest.mark.slow
def test_enrolled_reserved_directory_loses_access_at_next_sync(
    edgeface, untrained_site, local_door, get_authorized_names
):
    untrained_site.add_person_photos("train", 0)
    untrained_site.add_person_photos("#recycle", 3)
    train_without_reserved_names(untrained_site)
    assert untrained_site.read_active_names() == {"#recycle", "Grace", "Linus", "train"}
    assert "lose access" in edgeface("deploy", untrained_site.bundle, "local")
    assert get_authorized_names(local_door) == {"Grace", "Linus"}


@pytest.mark.slow
def test_replay_denies_revoked_face_under_another_name(untrained_site, scene):
    untrained_site.add_person_photos("Bob", 0, (1,))
    crops_directory = untrained_site.photo_directory / "Crops"
    crops_directory.mkdir()
    shutil.copy(min(scene.member_frames.iterdir()), crops_directory)
    untrained_site.train()
    recognizer = load(untrained_site.bundle)
    # Without a margin the closer template matches, as it does if Bob's own photos are poor.
    gallery = replace(recognizer.manifest.gallery, margin=0.0, machines=None)
    recognizer.matcher = GalleryMatcher(gallery)

    def list_codes():
        frames = read_recording(scene.member_frames)
        return {(event.action, event.code) for event in replay(recognizer, frames, liveness=False)}

    assert "unlock" in dict(list_codes())
    access_list = recognizer.manifest.access
    members = tuple(
        replace(member, status="revoked") if member.name == "Bob" else member
        for member in access_list.members
    )
    recognizer.manifest = replace(recognizer.manifest, access=replace(access_list, members=members))
    assert list_codes() == {("deny", "revoked_face")}


@pytest.mark.slow
def test_erasure_covers_copies_of_the_directory(
    edgeface, untrained_site, local_door, get_authorized_names
):
    site, photo_directory = untrained_site, untrained_site.photo_directory
    for name in ("Bob", "Bob (conflicted copy)", "Bob-LAPTOP"):
        site.add_person_photos(name, 0)
    site.add_person_photos("Bob Smith", 3)
    train_without_reserved_names(site)
    edgeface("deploy", site.bundle, "local")
    site.add_person_photos("Copy of Bob", 0)

    assert "'Bob-LAPTOP' has the same photos" in edgeface("erase", "Bob", "--delete-photos")

    assert get_authorized_names(local_door) == {"Bob Smith", "Grace", "Linus"}
    assert set(site.read_access_entries()) == {"Bob Smith", "Bob-LAPTOP", "Grace", "Linus"}
    assert not any(photo_directory.glob("*[Cc]opy*"))
    shutil.rmtree(photo_directory / "Bob-LAPTOP")
    site.add_person_photos("Bob (1)", 0)  # synchronised after the erasure
    site.train()
    assert site.read_active_names() == {"Bob Smith", "Grace", "Linus"}
