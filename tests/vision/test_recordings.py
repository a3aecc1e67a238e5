import subprocess

import cv2
import pytest

from edgeface.vision.recordings import VIDEO_SUFFIXES, read_recording, sample_video
from tests.support import require_program

FRAME_COUNT = 60
JITTERED_TIMESTAMPS_MS = [100 * index + 7 * index**2 % 41 for index in range(FRAME_COUNT)]


def encode_video(path, options="", filters="null"):
    """Write `FRAME_COUNT` frames at 10 fps to `path`. The luma of frame N is 20 + 3 N."""
    source = f"color=size=64x48:rate=10:duration=6,geq=20+3*N:128:128,{filters}"
    command = [require_program("ffmpeg"), "-v", "error", "-f", "lavfi", "-i", source]
    subprocess.run([*command, *options.split(), path], check=True)
    return path


def list_sampled_indices(path):
    full_range_levels = [frame.get_pixels().mean() for frame in sample_video(path, 4)]
    return [(level * 219 / 255 - 4) / 3 for level in full_range_levels]


def test_webm_that_declares_1000_fps_uses_each_frame_timestamp(tmp_path):
    """A browser's MediaRecorder writes a variable rate, a 1 ms time base and no duration."""
    path = encode_video(
        tmp_path / "visit.webm",
        "-fps_mode passthrough -enc_time_base 1/1000 -c:v libvpx -live 1",
        "settb=1/1000,setpts='100*N+mod(7*N*N,41)'",
    )
    # Replace the DefaultDuration element, which browsers omit, by a Void element of the same size.
    default_duration = bytes.fromhex("23e38384") + (10**8).to_bytes(4)
    path.write_bytes(path.read_bytes().replace(default_duration, b"\xec\x86" + bytes(6)))
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FPS) == 1000
    timestamps_ms = [1000 * timestamp for timestamp, _ in read_recording(path)]
    assert timestamps_ms == pytest.approx(JITTERED_TIMESTAMPS_MS)
    assert list_sampled_indices(path) == pytest.approx([0, 15, 30, 45], abs=2)


# A raw stream has no timestamps, and FFmpeg declares 25 fps for it.
@pytest.mark.parametrize(("suffix", "expected_fps"), [(".mp4", 10), (".ts", 10), (".h264", 25)])
def test_video_is_replayed_and_sampled_over_its_whole_length(tmp_path, suffix, expected_fps):
    path = encode_video(tmp_path / f"visit{suffix}", "-c:v libx264")
    assert suffix in VIDEO_SUFFIXES
    expected_timestamps = [index / expected_fps for index in range(FRAME_COUNT)]
    assert [timestamp for timestamp, _ in read_recording(path)] == expected_timestamps
    assert list_sampled_indices(path) == pytest.approx([0, 15, 30, 45], abs=2)


def test_timestamps_keep_increasing_across_concatenated_files(tmp_path):
    path = encode_video(tmp_path / "visit.ts", "-c:v libx264")
    path.write_bytes(2 * path.read_bytes())
    timestamps = [timestamp for timestamp, _ in read_recording(path)]
    assert timestamps == pytest.approx([index / 10 for index in range(2 * FRAME_COUNT)])
