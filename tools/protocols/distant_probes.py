"""The galleries of `large_gallery`, probed with small, dim, noisy and compressed copies."""

import cv2
import numpy as np

from edgeface.vision.image import read_photo
from tools.protocols import large_gallery

SIDE_PIXELS = 110
BRIGHTNESS = 0.6
NOISE_LEVELS = 3
JPEG_QUALITY = 50


def run_protocol(context):
    """Print the rank-1, false accept and false reject rates."""

    def get_probes(paths):
        copies = context.corpus.write_copies("distant", paths, degrade_photo)
        return copies if context.use_commands else context.corpus.load_copies("distant", copies)

    large_gallery.evaluate_galleries("distant", context, get_probes)


def degrade_photo(path):
    """Return a JPEG of the photo at `path`, as a camera would capture it from a distance."""
    pixels = cv2.resize(read_photo(path).pixels, (SIDE_PIXELS,) * 2, interpolation=cv2.INTER_AREA)
    noise = np.random.default_rng(list(path.name.encode())).normal(0, NOISE_LEVELS, pixels.shape)
    pixels = (BRIGHTNESS * pixels + noise).round().clip(0, 255).astype(np.uint8)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
