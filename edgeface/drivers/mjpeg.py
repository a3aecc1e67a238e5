"""Splitting of an MJPEG stream (concatenated JPEGs) into frames."""

import re
import struct
from collections.abc import Iterable, Iterator

MAX_FRAME_BYTES = 8 * 2**20
MAX_SIDE_PIXELS = 4096
_START_OF_IMAGE = b"\xff\xd8\xff"
_START_OR_END_OF_IMAGE_PATTERN = re.compile(b"\xff[\xd8\xd9]")
_START_OF_SCAN_MARKER = 0xDA
_START_OF_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class _ChunkBuffer:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self.data = bytearray()

    def fill_buffer(self, min_bytes: int) -> None:
        """Read until `data` has at least `min_bytes`. Raise EOFError if the stream ends first."""
        while len(self.data) < min_bytes:
            chunk = next(self._chunks, None)
            if chunk is None:
                raise EOFError
            self.data += chunk


def split_jpegs(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each JPEG in `chunks` in one pass, skipping non-JPEG, truncated and oversized data."""
    buffer = _ChunkBuffer(chunks)
    try:
        while True:
            while (start_offset := buffer.data.find(_START_OF_IMAGE)) < 0:
                del buffer.data[: 1 - len(_START_OF_IMAGE)]
                buffer.fill_buffer(len(buffer.data) + 1)
            del buffer.data[:start_offset]
            end_offset, is_valid = _find_frame_end(buffer)
            if is_valid:
                yield bytes(buffer.data[:end_offset])
            del buffer.data[:end_offset]
    except EOFError:
        return


def read_jpeg_size(jpeg: bytes) -> tuple[int, int]:
    """Return the width and height of `jpeg`, a frame that `split_jpegs` yielded."""
    position = 2
    while jpeg[position + 1] not in _START_OF_FRAME_MARKERS:
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4])
    height, width = struct.unpack_from(">HH", jpeg, position + 5)
    return width, height


def _find_frame_end(buffer: _ChunkBuffer) -> tuple[int, bool]:
    """Return the end offset of the frame at the start of `buffer`, and whether it is valid."""
    data, position, marker, has_dimensions = buffer.data, 2, 0, False
    # Segments are skipped by their length, since a segment may contain a thumbnail JPEG.
    while marker != _START_OF_SCAN_MARKER:
        buffer.fill_buffer(position + 4)
        marker, segment_length = (
            data[position + 1],
            int.from_bytes(data[position + 2 : position + 4]),
        )
        is_segment_marker = (
            data[position] == 0xFF and 0xC0 <= marker < 0xFF and marker not in (0xD8, 0xD9)
        )
        if not is_segment_marker or segment_length < 2 or position > MAX_FRAME_BYTES:
            return position, False
        if marker in _START_OF_FRAME_MARKERS:
            buffer.fill_buffer(position + 9)
            dimensions = (
                int.from_bytes(data[offset : offset + 2]) for offset in (position + 5, position + 7)
            )
            if not all(0 < dimension <= MAX_SIDE_PIXELS for dimension in dimensions):
                return position, False
            has_dimensions = True
        position += 2 + segment_length
        buffer.fill_buffer(position)
    while (match := _START_OR_END_OF_IMAGE_PATTERN.search(data, position)) is None:
        position = max(position, len(data) - 1)
        if position > MAX_FRAME_BYTES:
            return position, False
        buffer.fill_buffer(len(data) + 1)
    if data[match.end() - 1] == 0xD8:
        return match.start(), False
    return match.end(), has_dimensions and match.end() <= MAX_FRAME_BYTES
