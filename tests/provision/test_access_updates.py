"""Tests of the door's own revision checks on access list updates."""

import json
import shutil
from datetime import date

import pytest
from msgspec.structs import replace

from edgeface.bundle.archive import pack_bundle, read_bundle
from edgeface.bundle.signing import load_signing_key
from edgeface.bundle.slots import SlotManager
from edgeface.config.file import load_config
from edgeface.provision import erasure
from edgeface.provision.access_updates import set_access_list
from edgeface.storage.door import access_lists, audit
from tests.bundle.helpers import revise_access_list
from tests.service.harness import wait_until

NEW_ID = "e" * 16


@pytest.fixture
def initial_list(scene):
    """The first revision of the site's access list."""
    return read_bundle(scene.bundle).manifest.access


@pytest.fixture
def bob(scene, initial_list):
    return next(member for member in initial_list.members if member.name == scene.member)


@pytest.fixture
def make_bundle_with_list(scene, tmp_path):
    """Return a factory of bundle files with a given access list. `id_map` remaps person ids."""

    def write_bundle(access_list, id_map=None, model=scene, **fields):
        bundle, id_map = read_bundle(model.bundle), id_map or {}
        id_by_name = {
            member.name: member.id for member in read_bundle(scene.bundle).manifest.access.members
        }
        people = [replace(person, id=id_by_name[person.name]) for person in bundle.manifest.people]
        people = tuple(replace(person, id=id_map.get(person.id, person.id)) for person in people)
        manifest = replace(bundle.manifest, people=people, access=access_list, **fields)
        path = tmp_path / f"{len(list(tmp_path.glob('*.edgeface')))}.edgeface"
        path.write_bytes(pack_bundle(manifest, bundle.networks, load_signing_key()))
        return path

    return write_bundle


def remove_member(access_list, person, **fields):
    return replace(
        access_list,
        members=tuple(member for member in access_list.members if member.id != person.id),
        **fields,
    )


def reenrol_member(access_list, person):
    """Return the access list with `person` re-enrolled under another name and id."""
    new_entry = replace(person, id=NEW_ID, name="Robert")
    return replace(access_list, members=(*remove_member(access_list, person).members, new_entry))


def send_access_list(door, access_list, replaces=None):
    return set_access_list(load_config(door.config_path), access_list, "test", replaces)


def get_revision(door):
    with door.open_database() as database:
        return access_lists.read_access_list_header(database).revision


@pytest.mark.parametrize(
    ("overrides", "expected_cause"),
    [({"site": "f" * 16}, "another site"), ({"revision": "f" * 16}, "does not descend")],
)
def test_foreign_or_diverged_list_is_rejected_without_replace(
    edgeface, new_door, make_bundle_with_list, initial_list, bob, overrides, expected_cause
):
    door, conflicting_list = (
        new_door(),
        remove_member(revise_access_list(initial_list, 1), bob, **overrides),
    )
    edgeface(
        "install",
        make_bundle_with_list(current_list := revise_access_list(initial_list, 1)),
        at=door,
    )

    output = edgeface(
        "install", bundle := make_bundle_with_list(conflicting_list), at=door, status=1
    )
    assert expected_cause in output
    assert f"loses access: {bob.name}" in output
    assert not send_access_list(door, conflicting_list).ok
    assert not send_access_list(door, conflicting_list, replaces=initial_list.revision).ok
    assert get_revision(door) == current_list.revision
    assert not any(
        bob.name in f"{entry.reason} {entry.detail}".split() for entry in door.list_audit_entries()
    )

    assert f"loses access: {bob.name}" in edgeface("install", bundle, "--replace", at=door)
    assert get_revision(door) == conflicting_list.revision
    # Another site's templates must not be combined with this access list.
    assert bool(SlotManager(door.state_dir).read_index().previous) == ("site" not in overrides)


def test_bundle_with_older_list_does_not_replace_current_list(
    edgeface, new_door, make_bundle_with_list, initial_list, bob
):
    door, newest_list = new_door(), remove_member(revise_access_list(initial_list, 2), bob)
    edgeface("install", oldest_bundle := make_bundle_with_list(initial_list), at=door)
    assert send_access_list(door, newest_list).notes == (f"loses access: {bob.name}",)
    assert "keeps its current access list" in edgeface(
        "install", make_bundle_with_list(revise_access_list(initial_list, 1)), at=door
    )
    assert "older than" in edgeface("install", oldest_bundle, at=door, status=1)
    edgeface("install", oldest_bundle, "--replace", at=door)
    assert (
        "newer access list"
        in send_access_list(door, initial_list, replaces=newest_list.revision).summary
    )
    assert get_revision(door) == newest_list.revision


@pytest.mark.slow
def test_future_release_timestamp_does_not_block_later_bundles(
    edgeface, new_door, make_bundle_with_list, initial_list, scene
):
    door, release = new_door().start(), read_bundle(scene.bundle).manifest.release
    restricted_list = revise_access_list(initial_list, 1, last_day=date(2999, 1, 1))
    edgeface(
        "install",
        make_bundle_with_list(restricted_list, release=release + 365 * 86_400_000),
        at=door,
    )
    door.present_face(scene.member_frames, "unlock")
    edgeface("install", make_bundle_with_list(revise_access_list(restricted_list, 1)), at=door)
    assert door.send_request()["bundle"]["release"] == release


def test_site_restriction_overrides_older_door_override(
    edgeface, new_door, make_bundle_with_list, initial_list, bob
):
    door = new_door()
    edgeface("install", make_bundle_with_list(initial_list), at=door)
    edgeface("guest", bob.name, "--until", "2999-01-01", at=door)
    send_access_list(door, revise_access_list(initial_list, 1, last_day=date(2001, 1, 1)))
    assert f"{bob.name}: access expired" in edgeface("status", "--people", at=door)


def test_erased_person_cannot_be_restored_by_install_or_rollback(
    edgeface, new_door, make_bundle_with_list, initial_list, bob
):
    door, list_after_erasure = (
        new_door(),
        remove_member(revise_access_list(initial_list, 2), bob, erased=(bob.id,)),
    )
    edgeface("install", make_bundle_with_list(initial_list), at=door)
    edgeface("guest", bob.name, "--for", "3d", at=door)

    assert send_access_list(door, list_after_erasure).is_erasure_pending
    assert not any(entry.person == bob.id for entry in door.list_audit_entries())
    output = edgeface(
        "install",
        make_bundle_with_list(revise_access_list(initial_list, 1)),
        "--replace",
        at=door,
        status=1,
    )
    assert "was erased" in output

    edgeface("install", make_bundle_with_list(list_after_erasure, id_map={bob.id: NEW_ID}), at=door)
    assert "no earlier bundle" in edgeface("rollback", at=door, status=1)
    assert not send_access_list(door, list_after_erasure).is_erasure_pending
    edgeface("log", "--verify", at=door)


@pytest.mark.slow
def test_revoked_face_is_denied_after_reenrolment_under_new_id(
    edgeface, new_door, make_bundle_with_list, initial_list, bob, scene
):
    door, access_list = new_door().start(), reenrol_member(revise_access_list(initial_list, 1), bob)
    edgeface("install", make_bundle_with_list(initial_list), at=door)
    edgeface("revoke", bob.name, at=door)
    for revision_offset in range(2):  # until no installed bundle contains the previous id
        edgeface(
            "install",
            make_bundle_with_list(
                revise_access_list(access_list, revision_offset), id_map={bob.id: NEW_ID}
            ),
            at=door,
        )
    door.present_face(scene.member_frames, "deny", "revoked")
    assert door.read_lock_pin().activation_count == 0

    edgeface("revoke", "--undo", bob.name, at=door)
    assert door.present_face(scene.member_frames, "unlock").name == "Robert"


@pytest.mark.slow
def test_recipe_change_retains_revoked_templates(
    edgeface, new_door, make_bundle_with_list, initial_list, bob, lean_scene
):
    door, access_list = new_door(), reenrol_member(revise_access_list(initial_list, 2), bob)
    edgeface(
        "install",
        make_bundle_with_list(revise_access_list(initial_list, 0, status="revoked")),
        at=door,
    )
    reenrolled_bundle = make_bundle_with_list(
        access_list, id_map={bob.id: NEW_ID}, model=lean_scene
    )
    assert f"photos of {bob.name}" in edgeface("install", reenrolled_bundle, at=door, status=1)

    edgeface(
        "install",
        make_bundle_with_list(
            revise_access_list(initial_list, 1, status="revoked"), model=lean_scene
        ),
        at=door,
    )
    edgeface("install", reenrolled_bundle, at=door)
    embedder_count_query = "SELECT count(DISTINCT embedder) FROM revoked_faces WHERE person = ?"
    with door.open_database() as database:
        assert database.query_scalar(embedder_count_query, bob.id) == 2
        erasure.erase_person(load_config(door.config_path), bob.id, "test")
        assert database.query_scalar(embedder_count_query, bob.id) == 0


def delete_file(path, _):
    path.unlink()


def truncate_file(path, _):
    path.write_bytes(b"")


def restore_stale_copy(path, stale_copy):
    stale_copy.replace(path)


@pytest.mark.parametrize(
    ("lose_database", "is_running"),
    [
        (delete_file, True),
        (truncate_file, True),
        (truncate_file, False),
        (restore_stale_copy, False),
    ],
)
@pytest.mark.slow
def test_database_loss_locks_door_until_confirmed(
    edgeface,
    new_door,
    make_bundle_with_list,
    initial_list,
    scene,
    tmp_path,
    lose_database,
    is_running,
):
    door, bundle = new_door(), make_bundle_with_list(initial_list)
    edgeface("install", bundle, at=door)
    stale_copy = shutil.copy(door.state_dir / "door.db", tmp_path / "earlier")
    edgeface("revoke", scene.member, at=door)
    if is_running:
        door.start()
    lose_database(door.state_dir / "door.db", stale_copy)
    if not is_running:
        door.start()

    wait_until(lambda: "database was lost" in str(door.get_problems()))
    assert "database was lost" in edgeface("log", "--verify", at=door, status=1)
    edgeface("install", bundle, at=door)
    door.present_face(scene.member_frames, "deny")
    assert door.read_lock_pin().activation_count == 0

    assert "--anyway" in edgeface("restore", "--confirm", at=door, status=1)
    send_access_list(door, initial_list)
    edgeface("restore", "--confirm", at=door)
    edgeface("log", "--verify", at=door)
    door.present_face(scene.member_frames, "unlock")


@pytest.mark.slow
@pytest.mark.usefixtures("short_camera_timeout")
def test_doctor_reports_deleted_database(edgeface, new_door, make_bundle_with_list, initial_list):
    edgeface("install", make_bundle_with_list(initial_list), at=(door := new_door()))
    (door.state_dir / "door.db").unlink()
    assert "database was lost" in edgeface("doctor", at=door, status=1)


def test_log_output_includes_reason_code_and_closest_candidate(
    edgeface, new_door, make_bundle_with_list, initial_list, bob
):
    door = new_door()
    edgeface("install", make_bundle_with_list(initial_list), at=door)
    with door.open_database() as database:
        candidate_fields = {"person": bob.id, "name": bob.name, "is_closest_candidate": True}
        audit.record_entry(
            database, "deny", "unknown face", "camera", code="unknown", **candidate_fields
        )
    entry = json.loads(edgeface("log", "--person", bob.name, "--json", at=door))
    assert (entry["code"], entry["person"], entry["guess"]) == ("unknown", None, bob.name)
    assert f"perhaps {bob.name}" in edgeface("log", at=door)
    assert f'"unknown","{bob.name}"' in edgeface("log", "--csv", at=door)
