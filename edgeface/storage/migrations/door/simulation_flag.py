"""Removes the `trial` flag, which marks an access list that `run BUNDLE` stored in door.db.

The flag occurs within format 2, so this migration is unversioned. It runs on every database open.
"""

import msgspec

from edgeface.storage.database import Database


def retire_simulated_list(db: Database) -> None:
    """If `trial` is set in `db`, disable the access list and let any deployment replace it.

    The names, audit log, revocations and overrides are kept.
    """
    if not db.get_setting("trial"):  # fast path that avoids the write lock
        return
    with db.open_transaction():
        if not db.get_setting("trial"):
            return
        for person_id, record in db.query("SELECT id, record FROM members WHERE NOT is_revoked"):
            unlisted_record = msgspec.json.encode(
                msgspec.json.decode(record) | {"status": "unlisted"}
            )
            db.query("UPDATE members SET record = ? WHERE id = ?", unlisted_record, person_id)
        db.set_setting("access", None)
        db.set_setting("newest model", None)
        db.set_setting("trial", None)
