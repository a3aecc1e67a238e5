import io
import json

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle.archive import BundleError, read_bundle
from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.bundle.slots import MAX_UNCONFIRMED_STARTS, SlotManager
from edgeface.bundle.trust import is_endorsed, read_trusted_keys, write_trusted_keys
from edgeface.config.file import load_config
from edgeface.protocol import messages
from edgeface.protocol.client.connection import open_connection
from edgeface.protocol.client.known_doors import load_known_doors
from edgeface.protocol.server.session import serve_session
from edgeface.storage.door import identity
from tests.bundle.helpers import install_unchecked_bundle


def read_release(bundle):
    return read_bundle(bundle).manifest.release


def get_installed_release(door):
    current_slot = SlotManager(door.state_dir).read_index().current
    return current_slot and current_slot.release


@pytest.mark.slow
def test_deploy_reports_a_result_for_each_door(edgeface, network, new_door, make_bundle, scene):
    running_door, stopped_door = (
        network.connect_door(new_door("running").start()),
        network.connect_door(new_door("stopped")),
    )
    network.connect_door(new_door("foreign", trusting=False))
    network.disconnect_door(new_door("offline"))
    bundle = make_bundle()

    output = edgeface(
        "deploy", bundle, "--json", "running", "stopped", "foreign", "offline", status=1
    )

    results = {result["door"]: result for result in map(json.loads, output.splitlines()[:4])}
    assert [result["ok"] for result in results.values()] == [True, True, False, False]
    assert "is running it" in results["running"]["result"]
    assert "when it starts" in results["stopped"]["result"]
    assert "edgeface trust KEY" in results["foreign"]["result"]
    assert "refused" in results["offline"]["result"]
    assert (
        running_door.send_request()["bundle"]["release"]
        == get_installed_release(stopped_door)
        == read_release(bundle)
    )
    assert running_door.present_face(scene.member_frames, "unlock").name == scene.member
    with running_door.open_database() as database:
        key, endorsement = (
            get_public_key(identity.load_door_key(database)),
            identity.read_endorsement(database),
        )
    assert is_endorsed(key, endorsement, read_trusted_keys(stopped_door.state_dir))

    edgeface("deploy", "--forget", "stopped")
    assert list(load_known_doors()) == ["running"]
    assert "running: already has" in edgeface("deploy", bundle)


@pytest.mark.slow
def test_invalid_bundles_are_rejected_over_ssh(
    edgeface, network, new_door, make_bundle, scene, tmp_path
):
    door, older_bundle, current_bundle = (
        network.connect_door(new_door().start()),
        make_bundle(),
        make_bundle(),
    )
    edgeface("deploy", current_bundle, "front")
    (tampered_bundle := tmp_path / "tampered").write_bytes(
        make_bundle().read_bytes()[:-1] + b"\x01"
    )
    (unsigned_bundle := tmp_path / "unsigned").write_bytes(make_bundle().read_bytes()[116:])
    for bundle, expected_cause in (
        (older_bundle, "older than"),
        (make_bundle(Ed25519PrivateKey.generate()), "not trusted"),
        (tampered_bundle, "tampered"),
        (unsigned_bundle, "not a signed"),
    ):
        assert expected_cause in edgeface("deploy", bundle, "front", status=1)
    # `deploy` rejects these two locally, so also send them directly to test the door's check.
    with open_connection("front") as connection:
        assert (
            "tampered"
            in connection.send_request(
                messages.InstallRequest(tampered_bundle.read_bytes())
            ).summary
        )
        assert (
            "not a signed"
            in connection.send_request(
                messages.InstallRequest(unsigned_bundle.read_bytes())
            ).summary
        )
    assert door.send_request()["bundle"]["release"] == read_release(current_bundle)
    assert door.present_face(scene.member_frames, "unlock").name == scene.member


def test_rejected_install_is_logged_and_leaves_index_unchanged(
    edgeface, new_door, make_bundle, tmp_path
):
    door, older_bundle, current_bundle, newer_content = (
        new_door(),
        make_bundle(),
        make_bundle(),
        make_bundle().read_bytes(),
    )
    edgeface("install", current_bundle, at=door)
    expected_index = SlotManager(door.state_dir).read_index()
    attempts = [
        (older_bundle.read_bytes(), "older than"),
        (make_bundle(Ed25519PrivateKey.generate()).read_bytes(), "not trusted"),
        (
            newer_content[:5000] + bytes([newer_content[5000] ^ 1]) + newer_content[5001:],
            "tampered",
        ),
        (newer_content[:52] + bytes(64) + newer_content[116:], "tampered"),
        (newer_content[116:], "not a signed"),
        (newer_content[:-9], "truncated"),
        (newer_content[:8] + b"\x63" + newer_content[9:], "upgrade edgeface"),
        (make_bundle(transform_network=lambda content: content[:99]).read_bytes(), ""),
    ]
    for content, expected_cause in attempts:
        (tmp_path / "attempt").write_bytes(content)
        assert expected_cause in edgeface("install", tmp_path / "attempt", at=door, status=1)
    assert SlotManager(door.state_dir).read_index() == expected_index
    assert sum("rejected" in entry.reason for entry in door.list_audit_entries("install")) == len(
        attempts
    )


@pytest.mark.slow
def test_rollback_works_once_and_older_bundles_remain_rejected(edgeface, new_door, make_bundle):
    door, oldest_bundle, good_bundle, bad_bundle = (
        new_door(),
        make_bundle(),
        make_bundle(),
        make_bundle(),
    )
    edgeface("install", good_bundle, at=door)
    assert "no earlier bundle" in edgeface("rollback", at=door, status=1)
    edgeface("install", bad_bundle, at=door)
    edgeface("rollback", at=door)
    assert get_installed_release(door) == read_release(good_bundle)
    assert len(list((door.state_dir / "bundles").glob("*.bundle"))) == 1
    assert "older than" in edgeface("install", oldest_bundle, at=door, status=1)
    assert "no earlier bundle" in edgeface("rollback", at=door, status=1)


def test_pending_bundle_is_rejected_after_max_unconfirmed_starts(new_door, make_bundle):
    slots = SlotManager(state_dir := new_door().state_dir)
    good_slot = install_unchecked_bundle(state_dir, make_bundle().read_bytes())
    slots.confirm_slot(good_slot)
    bad_slot = install_unchecked_bundle(state_dir, make_bundle().read_bytes())
    loaded_slots = [slots.load_current(id)[0] for _ in range(MAX_UNCONFIRMED_STARTS + 1)]
    assert loaded_slots == [bad_slot] * MAX_UNCONFIRMED_STARTS + [good_slot]


@pytest.mark.slow
def test_corrupt_confirmed_bundle_does_not_trigger_rollback(new_door, make_bundle):
    slots, newer_content = SlotManager(state_dir := new_door().state_dir), None
    for _ in range(2):
        newer_content = make_bundle().read_bytes()
        slots.confirm_slot(slot := install_unchecked_bundle(state_dir, newer_content))
    slots.get_path(slot).write_bytes(b"corrupt")
    with pytest.raises(BundleError, match="corrupted on disk"):
        slots.load_current(id)
    install_unchecked_bundle(state_dir, newer_content)
    assert slots.load_current(id)[0] == slot


@pytest.mark.slow
def test_rollback_to_bundle_of_untrusted_key_is_rejected(edgeface, new_door, make_bundle):
    door, compromised_key = new_door(), Ed25519PrivateKey.generate()
    write_trusted_keys(door.state_dir, [get_public_key(compromised_key)])
    edgeface("install", make_bundle(compromised_key), at=door)
    admin_key_hex = get_public_key(load_signing_key()).hex()
    assert "no longer trusted" in edgeface("trust", "--only", admin_key_hex, at=door)
    edgeface("install", bundle := make_bundle(), at=door)
    assert "no longer trusted" in edgeface("rollback", at=door, status=1)
    assert get_installed_release(door) == read_release(bundle)


@pytest.mark.slow
def test_key_restore_and_rotation_migrate_online_and_offline_doors(
    edgeface, network, new_door, make_bundle, tmp_path, monkeypatch
):
    online_door, offline_door = (
        network.connect_door(new_door("near")),
        network.disconnect_door(new_door("far")),
    )
    original_key, backup_path = load_signing_key(), tmp_path / "key.backup"
    edgeface("key", "backup", backup_path)
    assert original_key.private_bytes_raw() not in backup_path.read_bytes()
    assert "already exists" in edgeface("key", "backup", backup_path, status=1)

    monkeypatch.setenv("EDGEFACE_HOME", str(tmp_path / "new admin host"))
    edgeface("key")
    assert "previous key is saved in" in edgeface("key", "restore", backup_path)
    assert edgeface("key").strip() == get_public_key(original_key).hex()
    assert "far trusts the old key" in edgeface("key", "replace", "near", "far", status=1)

    new_public_key = get_public_key(load_signing_key())
    assert (
        read_trusted_keys(online_door.state_dir)
        == {new_public_key}
        != read_trusted_keys(offline_door.state_dir)
    )
    network.connect_door(offline_door)
    edgeface("deploy", make_bundle(), "far")
    assert read_trusted_keys(offline_door.state_dir) == {new_public_key}
    assert "not trusted" in edgeface(
        "install", make_bundle(original_key), at=offline_door, status=1
    )
    assert "has since been replaced" in edgeface("key", "restore", backup_path, status=1)


def test_unsigned_forged_and_malformed_requests_are_rejected(new_door):
    door, untrusted_key = new_door(), Ed25519PrivateKey.generate()
    trust_request = messages.UpdateTrustRequest(get_public_key(untrusted_key), [])
    lines = [
        msgspec.json.encode(messages.sign_request(trust_request, untrusted_key, b"", 0)),
        msgspec.json.encode(
            messages.sign_request(trust_request, load_signing_key(), b"an earlier session", 1)
        ),
        msgspec.json.encode(messages.CaptureSnapshotRequest()),
        msgspec.json.encode(messages.EndorseRequest(bytes(64))),
        b"[" * 100_000,
        b"\xff",
    ]
    output_stream = io.BytesIO()
    serve_session(
        load_config(door.config_path), "test", io.BytesIO(b"\n".join([*lines, b""])), output_stream
    )
    responses = output_stream.getvalue().split(messages.RESPONSE_PREFIX)[2:]
    assert [json.loads(response)["ok"] for response in responses] == [False] * len(lines)
    assert read_trusted_keys(door.state_dir) == {get_public_key(load_signing_key())}


@pytest.mark.parametrize("address", ["-oLogLevel=QUIET", "door; true", "$(true)", "a b", ""])
def test_address_with_option_or_shell_syntax_is_rejected(edgeface, network, make_bundle, address):
    assert "invalid door address" in edgeface("deploy", make_bundle(), "--", address, status=2)
