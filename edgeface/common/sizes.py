"""Parsing of file sizes such as `40KB`."""

import re
from decimal import Decimal

from edgeface.common.errors import UsageError

_BYTES_BY_UNIT = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "kib": 2**10, "mib": 2**20}


def parse_size(text: str) -> int:
    """Parse `text` as a byte count, e.g. 40,000 for `40KB`. Raise UsageError if it is invalid."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([a-z]*)", text.strip().lower())
    size = int(Decimal(match[1]) * _BYTES_BY_UNIT.get(match[2], 0)) if match else 0
    if not size:
        raise UsageError(
            f"a size must be a positive number of bytes, KB or MB, as in 40KB, got {text[:40]!r}",
            size=text[:40],
        )
    return size
