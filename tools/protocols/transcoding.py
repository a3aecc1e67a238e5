"""Transcoding of recorded presentations with ffmpeg, to simulate cameras and their encoders."""

import subprocess
import tempfile
import zlib
from pathlib import Path

from edgeface.common.files import get_cache_dir

# Resolved on import, before the protocols set a temporary EDGEFACE_HOME, so that it persists.
CACHE_DIRECTORY = get_cache_dir() / "protocols/transcodes"
GREY_FILTER = "hue=s=0"
_SQUEEZE_FILTER = "scale=trunc(iw*3/8)*2:ih"  # as a 16:9 sensor does on a 4:3 sub-stream
STREAM_FILTERS = {
    "colour": "null",
    "grey": GREY_FILTER,
    "squeezed": _SQUEEZE_FILTER,
    "grey-squeezed": f"{GREY_FILTER},{_SQUEEZE_FILTER}",
}
RATE_CONTROL_OPTIONS = {f"qp{qp}": ["-qp", str(qp)] for qp in (26, 30, 34, 38)} | {
    f"{rate}k": ["-b:v", f"{rate}k"] for rate in (128, 256, 512)
}
# One thread, because x264's output depends on its thread count.
_STREAM_OPTIONS = "-r 10 -an -c:v libx264 -preset superfast -tune zerolatency -threads 1"


def transcode_clip(clip, options_by_name):
    """Map each name in `options_by_name` to a copy of `clip` with those ffmpeg output options.

    `clip` is decoded once. Copies are cached in `CACHE_DIRECTORY`, by options and clip content.
    """
    output_paths = {
        name: get_cache_path(clip, name, options) for name, options in options_by_name.items()
    }
    missing_names = [name for name, path in output_paths.items() if not path.exists()]
    if not missing_names:
        return output_paths
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    # Rename complete files into the cache, so that an interrupted run leaves no partial copy.
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        partial_paths = {name: Path(directory, name + clip.suffix) for name in missing_names}
        command = ["ffmpeg", "-v", "error", "-i", clip]
        for name, partial_path in partial_paths.items():
            command += [*options_by_name[name], partial_path]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        for name, partial_path in partial_paths.items():
            output_paths[name].parent.mkdir(exist_ok=True)
            partial_path.replace(output_paths[name])
    return output_paths


def get_cache_path(clip, name, options):
    """Return the path of the cached copy of `clip` with the ffmpeg `options`, labelled `name`."""
    checksum = zlib.crc32(" ".join(options).encode() + clip.read_bytes())
    label = "-".join(clip.with_suffix("").parts[-3:])
    return CACHE_DIRECTORY / name / f"{label}-{checksum:08x}{clip.suffix}"


def apply_video_filter(clip, name, filter_graph):
    """Transcode `clip` almost losslessly with the ffmpeg `filter_graph`, and return the path."""
    options = ["-vf", filter_graph, "-pix_fmt", "yuv420p", "-crf", "18", "-preset", "ultrafast"]
    return transcode_clip(clip, {name: options})[name]


def encode_camera_streams(clip, filter_names, rate_names):
    """Map "FILTER-RATE" to `clip` as a camera's H.264 sub-stream, for each pair of names.

    `filter_names` are keys of `STREAM_FILTERS`, and `rate_names` of `RATE_CONTROL_OPTIONS`.
    """
    options_by_name = {
        f"{filter_name}-{rate_name}": [
            "-vf",
            STREAM_FILTERS[filter_name],
            *_STREAM_OPTIONS.split(),
            *RATE_CONTROL_OPTIONS[rate_name],
        ]
        for filter_name in filter_names
        for rate_name in rate_names
    }
    return transcode_clip(clip, options_by_name)
