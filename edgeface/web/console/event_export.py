"""Streams filtered events as CSV."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any

from edgeface.storage.console import events
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.door.export import escape_formula
from edgeface.web.common.event_text import describe_event
from edgeface.web.common.message_formatting import format_actor

_HEADINGS = ("Time", "Door", "Event", "Person", "Reason", "Schedule", "By", "Closest match", "Card")
_BATCH_SIZE = 1000


def iter_csv_chunks(
    open_database: Callable[[], ConsoleDatabase],
    filters: Mapping[str, Any],
    names_by_id: Mapping[str, str],
    zone: tzinfo | None,
    *,
    include_cards: bool,
) -> Iterator[bytes]:
    """Yield the CSV of the events that match `filters` (see `search_events`), newest first.

    `names_by_id` maps door and person ids to current names, and times are in `zone`. Each batch is
    a separate query, so a slow download does not keep a read transaction open.
    """
    # The byte order mark makes spreadsheets decode the file as UTF-8.
    yield b"\xef\xbb\xbf" + _encode_rows([_HEADINGS])
    with open_database() as db:
        cursor = None
        while batch := events.search_events(db, **filters, before=cursor, limit=_BATCH_SIZE):
            cursor = batch[-1].pagination_cursor
            yield _encode_rows(
                [_build_csv_row(event, names_by_id, zone, include_cards) for event in batch]
            )


def _build_csv_row(
    event: events.ConsoleEvent,
    names_by_id: Mapping[str, str],
    zone: tzinfo | None,
    include_cards: bool,
) -> tuple[str | None, ...]:
    event_text, name = describe_event(event), names_by_id.get(event.person or "", event.name)
    local_time = datetime.fromtimestamp(event.time_ms / 1000, UTC).astimezone(zone)
    return (
        local_time.isoformat(timespec="seconds"),
        names_by_id.get(event.door),
        event_text.title,
        None if event.guess else name,
        event_text.reason,
        event.schedule,
        format_actor(event.actor),
        name if event.guess else None,
        event.card if include_cards else None,
    )


def _encode_rows(rows: list[tuple[str | None, ...]]) -> bytes:
    stream = io.StringIO()
    # Quote every cell, so that a spreadsheet with `;` as its delimiter does not split a field.
    csv.writer(stream, quoting=csv.QUOTE_ALL).writerows(map(escape_formula, row) for row in rows)
    return stream.getvalue().encode(errors="replace")
