import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle.signing import get_public_key
from edgeface.bundle.trust import endorse_door_key, write_trusted_keys
from edgeface.service.mqtt.revocation_sync import RevocationSynchronizer
from edgeface.storage.door import identity, restore_lockout, revocations
from tests.service.harness import wait_until
from tests.service.mqtt.harness import make_mqtt_settings

ADA, BO = "a" * 16, "b" * 16


def endorse_door(door, signing_key):
    write_trusted_keys(door.state_dir, [get_public_key(signing_key)])
    with door.open_database() as database:
        endorsement = endorse_door_key(
            signing_key, get_public_key(identity.load_door_key(database))
        )
        identity.save_endorsement(database, endorsement, [get_public_key(signing_key)])
    return door


def apply_change(door, operation, person_id):
    with door.open_database() as database:
        operation(database, person_id, None, "test")


def is_revoked(door, person_id):
    with door.open_database() as database:
        return revocations.is_revoked(database, person_id)


@pytest.mark.slow
def test_revocations_propagate_only_to_doors_of_same_site(
    make_door, broker, mqtt_client, signing_key
):
    front, back = (
        endorse_door(make_door(name, mqtt=make_mqtt_settings(broker, id=name)), signing_key)
        for name in ("front", "back")
    )
    foreign = endorse_door(
        make_door("foreign", mqtt=make_mqtt_settings(broker, id="x")), Ed25519PrivateKey.generate()
    )
    apply_change(foreign, revocations.revoke_access, BO)
    foreign.start()
    apply_change(front.start(), revocations.revoke_access, ADA)
    wait_until(
        lambda: any(ADA.encode() in message.payload for message in mqtt_client.received_messages)
    )
    front.stop()
    back.start().wait_for_entry("revoke", "peer door")
    back.wait_for_entry("ignore", "not signed by a door of this site")
    assert (is_revoked(back, ADA), is_revoked(back, BO)) == (True, False)
    front.start()
    apply_change(back, revocations.reinstate_access, ADA)
    wait_until(lambda: not is_revoked(front, ADA))
    assert not is_revoked(foreign, ADA)


def test_tampered_or_replayed_list_does_not_reinstate_access(make_door, signing_key):
    front, back = (endorse_door(make_door(name), signing_key) for name in ("front", "back"))
    with front.open_database() as sender_database, back.open_database() as receiver_database:
        sender, receiver = (
            RevocationSynchronizer(sender_database, front.state_dir, ()),
            RevocationSynchronizer(receiver_database, back.state_dir, ()),
        )
        apply_change(front, revocations.revoke_access, ADA)
        apply_change(front, revocations.reinstate_access, ADA)
        stale_message = sender.build_signed_list()
        apply_change(front, revocations.revoke_access, ADA)
        assert not receiver.receive_revocation_list(
            sender.build_signed_list().replace(b"false", b"true")
        )
        for message in (sender.build_signed_list(), stale_message):
            assert receiver.receive_revocation_list(message)
            receiver.merge_received_lists()
    assert is_revoked(back, ADA)


def test_restored_door_merges_peer_revocations_and_keeps_lockout(
    make_door, broker, mqtt_client, signing_key
):
    front, back = (
        endorse_door(make_door(name, mqtt=make_mqtt_settings(broker, id=name)), signing_key)
        for name in ("front", "back")
    )
    with back.open_database() as database:
        restore_lockout.start_lockout(database)
    apply_change(front.start(), revocations.revoke_access, ADA)
    back.start().wait_for_entry("revoke", "peer door")
    apply_change(front, revocations.revoke_access, BO)
    wait_until(lambda: is_revoked(back, BO))
    assert "restore" in back.get_problems()
