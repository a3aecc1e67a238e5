import pytest

import edgeface
from edgeface.bench.board_simulation import EMBEDDING_SECONDS, simulate_boards


@pytest.mark.slow
def test_slower_board_increases_latency_without_changing_unlock_count(scene):
    clips = [scene.member_frames, scene.impostor_frames]
    results = simulate_boards(edgeface.load(scene.bundle), clips, liveness=False)
    assert [
        (result.board, result.unlock_count, result.presentation_count, result.relative_unlock_rate)
        for result in results
    ] == [(board, 1, 2, 1.0) for board in EMBEDDING_SECONDS]
    full_speed_seconds, pi4_seconds, pi_zero_seconds = (result.median_seconds for result in results)
    assert full_speed_seconds == 0.1  # the timestamp of the second frame
    assert full_speed_seconds + EMBEDDING_SECONDS["Pi 4"] / 2 < pi4_seconds < pi_zero_seconds
