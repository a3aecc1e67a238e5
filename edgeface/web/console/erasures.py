"""Runs erasures, and stores receipts from which the person's name and cards are redacted."""

import re
import threading
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from edgeface.site.file_erasure import ErasureReport
from edgeface.site.people import ConflictError
from edgeface.storage.console import erasure_receipts
from edgeface.storage.console.database import CONSOLE_DATABASE_FILE_NAME, ConsoleDatabase
from edgeface.storage.console.erasure_receipts import StoredReceipt
from edgeface.storage.site.database import SITE_DATABASE_FILE_NAME, Site
from edgeface.storage.site.records import DoorRecord, SiteSnapshot
from edgeface.web.common.message_formatting import format_sentence, strip_technical_details
from edgeface.web.console.worker import ConsoleWorker

_LABEL_BY_FILE_NAME = {
    SITE_DATABASE_FILE_NAME: "the site's records",
    CONSOLE_DATABASE_FILE_NAME: "the console's records",
}


@dataclass(frozen=True)
class ErasureStatus:
    """The current state of the erasure of one person."""

    is_running: bool
    has_pending_files: bool  # the admin host still stores the person's photos or face data
    pending_doors: list[DoorRecord]  # doors that have not received the erasure
    failed_doors: list[DoorRecord]  # doors with an entry in `failures`
    failures: list[str]
    remaining_copies: list[str] | None  # None if the console did not complete the erasure

    @property
    def is_complete(self) -> bool:
        """Whether no managed file or door still has the person's data."""
        return not (
            self.is_running or self.has_pending_files or self.pending_doors or self.failures
        )


class ErasureRunner:
    """Erases people through `worker`, and stores a redacted receipt for each."""

    def __init__(self, worker: ConsoleWorker) -> None:
        self._worker, self._lock = worker, threading.Lock()
        self._running_ids: set[str] = set()

    def is_running(self, person_id: str) -> bool:
        """Return whether `erase_person` is in progress for `person_id`."""
        return person_id in self._running_ids

    def erase_person(self, site: Site, person_id: str) -> ErasureReport:
        """Erase `person_id`, or repeat their erasure. Blocks until retraining completes."""
        with self._lock:
            if self.is_running(person_id):
                raise ConflictError(f"the erasure is already in progress (person id {person_id})")
            self._running_ids.add(person_id)
        try:
            identifiers = _list_identifiers(site.read_snapshot(), person_id)
            report = self._worker.erase_person(site, person_id)
            snapshot = site.read_snapshot()
            # Omit the failures of offline doors, which `get_status` reports as `pending_doors`.
            offline_prefixes = tuple(f"{address} MAY STILL" for address in snapshot.doors)
            failures = [line for line in report.failures if not line.startswith(offline_prefixes)]
            receipt = StoredReceipt(
                _redact_lines(failures, identifiers, snapshot),
                _redact_lines(report.remaining_copies, identifiers, snapshot),
                snapshot.revision_number,
                snapshot.doors.keys() & {line.partition(": ")[0] for line in failures},
            )
            with ConsoleDatabase(site.state_dir) as db:
                erasure_receipts.save_receipt(db, person_id, receipt)
        finally:
            self._running_ids.discard(person_id)
        return report

    def get_status(
        self, db: ConsoleDatabase, snapshot: SiteSnapshot, person_id: str
    ) -> ErasureStatus:
        """Return the status of `person_id`, who must be in `snapshot.erasures` or being erased."""
        # `is_running` is read before the receipt, which is saved before `is_running` becomes false.
        is_running = self.is_running(person_id)
        receipt = None if is_running else erasure_receipts.find_receipt(db, person_id)
        revision_number = (receipt or snapshot).revision_number
        erasure = snapshot.erasures.get(person_id)
        return ErasureStatus(
            is_running,
            erasure is None or erasure.pending_name is not None,
            [
                door
                for door in snapshot.doors.values()
                if door.revision_number < revision_number
                and (erasure is None or person_id in door.erasures)
            ],
            [
                door
                for door in snapshot.doors.values()
                if receipt and door.address in receipt.failed_addresses
            ],
            receipt.failures if receipt else [],
            receipt.remaining_copies if receipt else None,
        )


def _list_identifiers(snapshot: SiteSnapshot, person_id: str) -> list[str]:
    """Return the words of the names of `person_id`, and their card numbers."""
    if person := snapshot.people.get(person_id):
        names, cards = [person.name, person.roster_name], person.cards
    elif erasure := snapshot.erasures.get(person_id):
        names, cards = [erasure.pending_name], erasure.pending_cards
    else:
        return []
    return [*re.findall(r"[^\W_]+", " ".join(filter(None, names))), *cards]


def _redact_lines(
    lines: Iterable[str], identifiers: list[str], snapshot: SiteSnapshot
) -> list[str]:
    """Return `lines` as page text, without `identifiers`, paths or door addresses."""
    # A file name may concatenate the parts of a name, so identifiers longer than 4 characters also
    # match as substrings.
    pattern = "|".join(
        re.escape(word) if len(word) > 4 else rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        for word in sorted(identifiers, key=len, reverse=True)
    )
    redacted_lines = []
    for line in lines:
        address, _, remainder = line.partition(": ")
        door = snapshot.doors.get(address)
        text = unicodedata.normalize("NFC", remainder if door else line)
        for file_name, label in _LABEL_BY_FILE_NAME.items():
            text = re.sub(rf" in \S.*?{re.escape(file_name)}( \(.*\))?", f" in {label}", text)
        text = strip_technical_details(text)
        text = re.sub(pattern, "…", text, flags=re.IGNORECASE) if pattern else text
        redacted_lines.append(format_sentence(f"{door.name or address}: {text}" if door else text))
    return redacted_lines
