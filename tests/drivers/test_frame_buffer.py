import pytest

from edgeface.drivers.frame_buffer import FrameBuffer


@pytest.mark.parametrize(
    ("backlog_enabled", "now", "expected_indices"),
    [(False, 1.0, [20]), (True, 1.0, [18, 19, 20]), (True, 1.18, [19, 20]), (True, 9.0, [20])],
)
def test_backlog_is_limited_by_frame_count_and_age(backlog_enabled, now, expected_indices):
    buffer = FrameBuffer()
    buffer.backlog_enabled = backlog_enabled
    for index in range(21):
        buffer.push_frame(index / 20, index)
    assert [index for _, index in iter(lambda: buffer.pop_frame(now), None)] == expected_indices
