"""Searches text and SQLite files for an erased person's name and cards, to verify an erasure."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable

from edgeface.common.names import normalize_punctuation

# Shorter card numbers cause false positives, so they must equal a cell or follow "card".
_MIN_DISTINCTIVE_DIGITS = 5


class PersonalDataMatcher:
    """Tests text for whole-word occurrences of a name or a card number."""

    def __init__(self, name: str, cards: Iterable[str], other_names: Iterable[str]) -> None:
        """`other_names` belong to other people: "Bob Smith" is not an occurrence of "Bob"."""
        name = normalize_punctuation(name)
        patterns = [rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"]
        for number in (card.lstrip("0") or "0" for card in cards):
            patterns.append(
                rf"(?<![\w.])0*{re.escape(number)}(?!\w)"
                if len(number) >= _MIN_DISTINCTIVE_DIGITS
                else rf"""(?:^|["',;>]|card )0*{re.escape(number)}(?![\w.:-])"""
            )
        self._pattern = re.compile("|".join(patterns))
        self._longer_names = [
            other for other in map(normalize_punctuation, other_names) if name in other
        ]

    def matches_text(self, text: str) -> bool:
        """Return whether `text` contains the name or a card number."""
        text = normalize_punctuation(re.sub(r"[\t\r\n]", ";", unicodedata.normalize("NFC", text)))
        for longer_name in self._longer_names:
            text = text.replace(longer_name, ";")
        return self._pattern.search(text) is not None

    def list_matching_columns(self, connection: sqlite3.Connection) -> list[str]:
        """Return each `table.column` in `connection` that has a matching text or JSON value."""
        columns = connection.execute(
            "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c "
            "WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' AND c.type != 'INTEGER'"
        ).fetchall()
        matching_columns = []
        # A blob that begins with x'7b22' is a JSON object. Other blobs are images or templates.
        for table, column in columns:
            quoted_table, quoted_column = (
                '"{}"'.format(name.replace('"', '""')) for name in (table, column)
            )
            rows = connection.execute(
                f"SELECT DISTINCT CAST({quoted_column} AS BLOB) FROM {quoted_table} "
                f"WHERE typeof({quoted_column}) = 'text' OR substr({quoted_column}, 1, 2) = x'7b22'"
            )
            if any(self.matches_text(value.decode(errors="replace")) for (value,) in rows):
                matching_columns.append(f"{table}.{column}")
            rows.close()
        return matching_columns
