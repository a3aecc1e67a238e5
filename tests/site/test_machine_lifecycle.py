"""Tests of revocation and erasure with per-person SVMs, through the commands and a door."""

import json
import shutil

import pytest

from edgeface.bundle.archive import read_bundle
from edgeface.bundle.slots import SlotManager
from edgeface.model.stages import L2Normalization

pytestmark = pytest.mark.slow

LEAN_OPTIONS = ("--recipe", "lean", "--search", "none", "--false-accept", 0.01)


def read_door_manifest(door):
    slots = SlotManager(door.state_dir)
    return slots.read_bundle(slots.read_index().current).manifest


def test_running_door_denies_revoked_face_that_svm_accepts(
    edgeface, untrained_site, network, new_door, lean_scene
):
    site, door = untrained_site, network.connect_door(new_door().start())
    site.add_person_photos("Ada", 0)
    site.train(*LEAN_OPTIONS)
    edgeface("deploy", site.bundle, "front")
    assert door.present_face(lean_scene.member_frames, "unlock").name == "Ada"
    # Only the door records this revocation, so the trainer enrols the face under the new name.
    edgeface("revoke", "Ada", at=door)
    other_directory, other_bundle = (
        site.bundle.parent / "other",
        site.bundle.parent / "other.edgeface",
    )
    (other_directory / "Alias").mkdir(parents=True)
    for path in site.list_sample_images(0, (2, 4, 5)):
        shutil.copy(path, other_directory / "Alias")
    edgeface("train", other_directory, "-o", other_bundle, *LEAN_OPTIONS)
    edgeface("install", other_bundle, "--replace", at=door)
    assert read_door_manifest(door).gallery.machines.type == "svm"
    activation_count = door.read_lock_pin().activation_count
    entry = door.present_face(lean_scene.member_frames, "deny", "revoked")
    assert (entry.name, entry.code) == ("Alias", "revoked_face")
    assert door.read_lock_pin().activation_count == activation_count


@pytest.mark.parametrize("options", [LEAN_OPTIONS, ()], ids=["lean", "deep"])
def test_erasure_removes_support_vectors_from_other_svms_and_deletes_exports(
    edgeface, untrained_site, network, new_door, tmp_path, options
):
    site, door = untrained_site, network.connect_door(new_door().start())
    site.add_person_photos("Ada", 0)
    site.train(*options)
    edgeface("deploy", site.bundle, "front")
    deleted_path, moved_path = tmp_path / "model.npz", tmp_path / "moved.onnx"
    for path in (deleted_path, moved_path):
        edgeface("export", site.bundle, "-o", path)
    moved_path.write_text("another file")
    manifest = read_door_manifest(door)
    names = [person.name for person in manifest.people]
    (template,) = L2Normalization()(manifest.gallery.templates[[names.index("Ada")]])

    def compute_max_similarity(machines):
        return (machines.head.vectors.dequantize_vectors() @ template).max()

    other_indices = [index for index, name in enumerate(names) if name != "Ada"]
    assert compute_max_similarity(manifest.gallery.machines.select_people(other_indices)) > 0.8

    report = json.loads(edgeface("erase", "Ada", "--delete-photos", "--json").splitlines()[0])
    for manifest in (read_bundle(site.bundle).manifest, read_door_manifest(door)):
        assert compute_max_similarity(manifest.gallery.machines) < 0.7
    assert f"deleted {deleted_path}" in report["done"]
    assert not deleted_path.exists()
    assert any(f"copy of the export {moved_path}" in line for line in report["outstanding"])
    assert moved_path.read_text() == "another file"
