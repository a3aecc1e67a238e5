"""The region of the camera frame in which faces are tracked."""

from dataclasses import dataclass

from edgeface.vision.detection import FaceDetection


@dataclass(frozen=True)
class DetectionZone:
    """The position and size limits of the faces to track. By default every face is tracked."""

    # Left, top, right and bottom limits of a face's centre, as fractions of the frame.
    bounds: tuple[float, ...] = (0.0, 0.0, 1.0, 1.0)
    min_face_size: int = 0  # lower limit of `FaceDetection.size`, in pixels

    def contains_face(self, face: FaceDetection, frame_shape: tuple[int, ...]) -> bool:
        """Return whether `face` is within the limits. `frame_shape` starts with height, width."""
        return face.size >= self.min_face_size and self.contains_position(face, frame_shape)

    def contains_position(self, face: FaceDetection, frame_shape: tuple[int, ...]) -> bool:
        """Like `contains_face`, but ignore the size of `face`, which may be a coarse estimate."""
        left, top, right, bottom = self.bounds
        # Clamp to [0, 1], because the centre of a partly visible face can be outside the frame.
        x, y = (
            min(max(coordinate / length, 0.0), 1.0)
            for coordinate, length in zip(face.centre, frame_shape[1::-1], strict=True)
        )
        return left <= x <= right and top <= y <= bottom
