"""The baseline: OpenCV's face pipeline, as in its tutorial. Runs in a separate environment.

    python opencv_baseline.py NETWORK_DIRECTORY identify|detect

Reads one frame directory per line of stdin, and prints the CPU seconds of each frame on one line.
At the end of stdin, it prints /proc/self/status.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np


def main(network_directory: Path, mode: str) -> None:
    """Process the frame directories that stdin names. `mode` is "detect" or "identify"."""
    cv2.setNumThreads(1)
    detector = cv2.FaceDetectorYN.create(str(network_directory / "yunet.onnx"), "", (640, 480))
    embedder = cv2.FaceRecognizerSF.create(str(network_directory / "sface.onnx"), "")
    gallery = np.ones((100, 128), np.float32)
    for line in sys.stdin:
        durations_seconds = []
        for path in sorted(Path(line.rstrip("\n")).iterdir()):
            start_time = time.process_time()
            pixels = np.asarray(cv2.imread(str(path)))
            detector.setInputSize(pixels.shape[1::-1])
            faces = detector.detect(pixels)[1]
            for face in faces if mode == "identify" and faces is not None else ():
                (gallery @ embedder.feature(embedder.alignCrop(pixels, face)).ravel()).argmax()
            durations_seconds.append(time.process_time() - start_time)
        print(*durations_seconds, flush=True)
    print(Path("/proc/self/status").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
