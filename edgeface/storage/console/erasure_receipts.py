"""Stored receipts of erasures run by the console. A receipt has no name or card number."""

import msgspec

from edgeface.storage.console.database import ConsoleDatabase


class StoredReceipt(msgspec.Struct, frozen=True):
    """The redacted lines of an `ErasureReport`, except those about doors that were offline."""

    failures: list[str]
    remaining_copies: list[str]
    revision_number: int  # a door that has confirmed this site revision has received the erasure
    failed_addresses: set[str]  # addresses of the doors reported in `failures`


def save_receipt(db: ConsoleDatabase, person_id: str, receipt: StoredReceipt) -> None:
    """Store `receipt` for the erased `person_id`, replacing an earlier one."""
    with db.open_transaction():
        sql = "REPLACE INTO erasure_receipts VALUES (?, ?)"
        db.query(sql, person_id, msgspec.json.encode(receipt))


def find_receipt(db: ConsoleDatabase, person_id: str) -> StoredReceipt | None:
    """Return the receipt of `person_id`, or None if the console did not complete that erasure."""
    content = db.query_scalar("SELECT receipt FROM erasure_receipts WHERE person = ?", person_id)
    return msgspec.json.decode(content, type=StoredReceipt) if content else None
