import itertools
import tracemalloc

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeface.drivers.mjpeg import MAX_FRAME_BYTES, split_jpegs

JPEG = cv2.imencode(".jpg", np.arange(3072, dtype=np.uint8).reshape(32, 32, 3))[1].tobytes()


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.integers(1, 2000), st.binary(max_size=50).filter(lambda padding: b"\xff" not in padding))
def test_complete_frames_are_extracted_for_any_chunk_size_and_padding(chunk_size, padding):
    stream = padding + JPEG + padding + JPEG[:-20] + JPEG + JPEG[:100]
    chunks = (stream[offset : offset + chunk_size] for offset in range(0, len(stream), chunk_size))
    assert list(split_jpegs(chunks)) == [JPEG, JPEG]


def test_embedded_thumbnail_does_not_terminate_frame():
    frame = JPEG[:2] + b"\xff\xe1" + (len(JPEG) + 2).to_bytes(2) + JPEG + JPEG[2:]
    assert list(split_jpegs([frame])) == [frame]


def test_frame_with_oversized_dimensions_is_skipped():
    offset = JPEG.index(b"\xff\xc0") + 5
    assert list(split_jpegs([JPEG[:offset] + b"\xf0\x00\xf0\x00" + JPEG[offset + 4 :], JPEG])) == [
        JPEG
    ]


def test_unterminated_frame_uses_bounded_memory():
    stream = itertools.chain([JPEG[:-2]], itertools.repeat(bytes(2**16), 1000), [JPEG])
    tracemalloc.start()
    frames = list(split_jpegs(stream))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frames == [JPEG]
    assert peak_bytes < 2 * MAX_FRAME_BYTES
