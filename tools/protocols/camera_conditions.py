"""Recorded presentations through simulated low-quality cameras, and after an empty scene.

Uses each person's first live presentation, and the screen replays. Requires ffmpeg.
"""

import itertools

import cv2
import numpy as np

from edgeface.service.replay import replay
from edgeface.train.binomial_rates import BinomialRate
from edgeface.vision.frame import Frame
from edgeface.vision.recordings import read_recording
from tools.protocols.transcoding import apply_video_filter
from tools.protocols.video_presentations import list_clips, print_unlock_rate, train_recognizer

CAMERA_FILTERS = {
    "dim": "colorchannelmixer=rr=0.3:gg=0.3:bb=0.3,noise=alls=4:allf=t",
    "bars": "pad=iw:ih*4/3:0:ih/6",
    # A circular mask whose diameter is the longer side, computed once from the first frame.
    "fisheye": "split[a][b];[b]trim=end_frame=1,format=rgba,"
    "geq=r=0:g=0:b=0:a='255*gt(hypot(X-W/2,Y-H/2),max(W,H)/2)'[c];[a][c]overlay",
}
EMPTY_FRAME_COUNT, FPS = 20, 10
UNLIT_BRIGHTNESS_RATIO = 0.3  # empty scene relative to the presentation


def run_protocol(data_directory, work_directory):
    """Print the unlock rate for each camera filter and each preceding scene."""
    recognizer = train_recognizer(data_directory, work_directory)
    first_clips = [clip for clip in list_clips(data_directory, "live") if clip.stem == "01"]
    screen_clips = list_clips(data_directory, "screen")
    print_unlock_rate("first presentations", recognizer, first_clips)
    for name, filter_graph in CAMERA_FILTERS.items():
        for label, clips in (("first presentations", first_clips), ("screens", screen_clips)):
            filtered_clips = [apply_video_filter(clip, name, filter_graph) for clip in clips]
            print_unlock_rate(f"{label}, {name}", recognizer, filtered_clips)
    corridor_clip = data_directory / "clips/face-demographics-walking.gif"
    print_spliced_unlock_rates(recognizer, corridor_clip, first_clips, screen_clips)


def print_spliced_unlock_rates(recognizer, corridor_clip, live_clips, screen_clips):
    """Print the unlock rates of clips that follow an empty scene.

    A live clip after a different scene models a perfect full-frame replay, and must be denied.
    After its own scene (its first frame with the subject inpainted), it must be granted access.
    """
    # The blur makes the distant faces in this clip undetectable.
    other_scene = cv2.GaussianBlur(read_first_frame(corridor_clip), (0, 0), 2)
    original_scenes = {
        clip: inpaint_subject(recognizer, read_first_frame(clip)) for clip in live_clips
    }
    scenarios = {
        "screens, after another room": dict.fromkeys(screen_clips, other_scene),
        "first presentations, after another room": dict.fromkeys(live_clips, other_scene),
        "first presentations, after their own room": original_scenes,
        "first presentations, after their own room with the light off": {
            clip: (UNLIT_BRIGHTNESS_RATIO * scene).astype(np.uint8)
            for clip, scene in original_scenes.items()
        },
    }
    for label, scenes in scenarios.items():
        outcomes = [is_access_granted(recognizer, scene, clip) for clip, scene in scenes.items()]
        print(f"{label}, unlocked:", BinomialRate(sum(outcomes), len(outcomes)))


def is_access_granted(recognizer, scene, clip):
    """Return whether `clip` unlocks the door when it follows the empty `scene`."""
    scene = cv2.resize(scene, read_first_frame(clip).shape[1::-1])
    empty_frames = ((index / FPS, Frame(scene)) for index in range(EMPTY_FRAME_COUNT))
    presentation_frames = (
        (timestamp + EMPTY_FRAME_COUNT / FPS, frame) for timestamp, frame in read_recording(clip)
    )
    return any(
        decision.action == "unlock"
        for decision in replay(recognizer, itertools.chain(empty_frames, presentation_frames))
    )


def read_first_frame(clip):
    """Return the pixels of the first frame of `clip`."""
    return next(read_recording(clip))[1].get_pixels()


def inpaint_subject(recognizer, pixels):
    """Return `pixels` at half size, with each head and torso inpainted (Telea's method)."""
    downscaled = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    subject_mask = np.zeros(downscaled.shape[:2], np.uint8)
    for face in recognizer.face_pipeline.detector.detect_faces(pixels):
        x, y, width, height = face.get_integer_box(0.5)
        head_ellipse = (x + width / 2, y + 0.4 * height), (2.2 * width, 2 * height), 0
        cv2.ellipse(subject_mask, head_ellipse, 255, -1)
        subject_mask[y + height * 9 // 10 :, max(x - 2 * width, 0) : x + 3 * width] = 255
    return cv2.inpaint(downscaled, subject_mask, 2, cv2.INPAINT_TELEA)
