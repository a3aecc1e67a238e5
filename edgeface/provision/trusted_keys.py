"""Updates of the public keys whose bundles and requests the door accepts."""

from collections.abc import Collection
from pathlib import Path

from edgeface.bundle.signing import compute_fingerprint
from edgeface.bundle.slot_index import format_release, read_index
from edgeface.bundle.trust import read_trusted_keys, write_trusted_keys
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.ownership import impersonate_owner


def update_trusted_keys(
    state_dir: Path, keys_to_add: Collection[bytes], keys_to_remove: Collection[bytes], actor: str
) -> None:
    """Trust `keys_to_add`, remove `keys_to_remove`, and record each change in the audit log."""
    with (
        DoorDatabase(state_dir) as database,
        impersonate_owner(state_dir),
        database.open_transaction(),
    ):
        old_keys = read_trusted_keys(state_dir)
        new_keys = (old_keys - set(keys_to_remove)) | set(keys_to_add)
        for key in sorted(old_keys ^ new_keys):
            trust_status = "now trusted" if key in new_keys else "no longer trusted"
            audit.record_entry(
                database, "trust", f"key {compute_fingerprint(key)} is {trust_status}", actor
            )
        write_trusted_keys(state_dir, new_keys)


def get_untrusted_signer_warnings(state_dir: Path) -> list[str]:
    """Return a warning if the signer of the current bundle in `state_dir` is no longer trusted.

    Removing a key does not deactivate the bundle that it signed.
    """
    current_slot = read_index(state_dir).current
    if current_slot is None or bytes.fromhex(current_slot.signer) in read_trusted_keys(state_dir):
        return []
    return [
        f"the door runs the bundle of {format_release(current_slot.release)}, whose key is "
        "no longer trusted, until you train and deploy again"
    ]
