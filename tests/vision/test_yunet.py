import numpy as np

import edgeface
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.vision.image import read_photo


def test_all_faces_in_group_photo_are_detected(scene, orl):
    paths = [
        orl / subject / f"{image_number}.pgm"
        for image_number in range(1, 9)
        for subject in SUBJECTS
    ]
    tiles = [np.pad(read_photo(path).pixels, ((14, 14), (14, 14), (0, 0))) for path in paths[:99]]
    group_photo = np.vstack([np.hstack(tiles[start : start + 11]) for start in range(0, 99, 11)])
    assert len(edgeface.load(scene.bundle).identify(group_photo)) == 99
