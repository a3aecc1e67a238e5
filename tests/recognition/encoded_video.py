"""H.264 streams like a network camera's, encoded with ffmpeg."""

import subprocess

import cv2
import numpy as np

from tests.recognition.synthetic_scenes import add_noise, draw_background
from tests.support import require_program

_ENCODER_OPTIONS = (
    "-r 10 -an -c:v libx264 -preset superfast -tune zerolatency -threads 1 -pix_fmt yuv420p"
)


def encode_camera_stream(source, output_path, options, input_options=""):
    """Encode the ffmpeg input `source` with the output `options`, and return `output_path`."""
    command = [require_program("ffmpeg"), "-v", "error", *input_options.split(), "-i", source]
    command += [*_ENCODER_OPTIONS.split(), *options.split(), output_path]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    return output_path


def write_noisy_stream(output_directory, qp, speed_pixels=0.0):
    """Encode a noisy 328x232 scene, which pans by `speed_pixels` a frame, with quantiser `qp`."""
    scene = cv2.GaussianBlur(draw_background(0), (0, 0), 2)
    frames = [
        add_noise(cv2.getRectSubPix(scene, (328, 232), (300 + speed_pixels * index, 240)), index)
        for index in range(16)
    ]
    np.array(frames).tofile(raw_path := output_directory / "frames.raw")
    input_options = "-f rawvideo -pix_fmt bgr24 -s 328x232 -r 10"
    return encode_camera_stream(
        raw_path, output_directory / f"qp{qp}.mp4", f"-qp {qp}", input_options
    )
