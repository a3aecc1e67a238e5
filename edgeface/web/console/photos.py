"""Validates and re-encodes uploads and camera frames as enrolment photos."""

import shutil
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import cv2

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.decisions import get_reason_code
from edgeface.access.recognition_events import RecognitionResult
from edgeface.common.errors import EdgefaceError
from edgeface.common.files import make_private_dir
from edgeface.site.bundles import list_outputs_to_train
from edgeface.site.photo_defects import PhotoDefect
from edgeface.storage.console import invitations
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.console.invitations import Invitation
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import PersonRecord, TrainingOptions
from edgeface.vision.frame import encode_jpeg
from edgeface.vision.image import read_photo

if TYPE_CHECKING:
    from edgeface.site.image_evaluation import EnrolmentImageEvaluator

MAX_UPLOAD_BYTES = 25 * 2**20
MAX_STORED_SIDE_PIXELS = 1280
_JPEG_QUALITY = 92
_SPOOF_RESULTS = (
    RecognitionResult.PHOTO,
    RecognitionResult.FLAT,
    RecognitionResult.FROZEN,
    RecognitionResult.LIVENESS_IN_DOUBT,
    RecognitionResult.WRONG_BACKGROUND,
)
_HINTS_BY_DEFECT: dict[RecognitionResult | PhotoDefect, str] = {
    PhotoDefect.NO_FACE: "Face the camera, in good light",
    PhotoDefect.MULTIPLE_FACES: "Nobody else may be in the photo",
    RecognitionResult.TOO_SMALL: "Come closer",
    RecognitionResult.BLURRED: "Hold still, and wipe the lens",
    RecognitionResult.DARK: "Turn towards a window or a lamp",
    RecognitionResult.TURNED: "Look more towards the camera",
    RecognitionResult.CUT_OFF: "Get the whole face in the frame",
}


class PhotoRejectedError(EdgefaceError):
    """A photo is unusable for enrolment. `values["defect"]` is the reason."""

    code = "photo_rejected"


class PhotoValidator:
    """Validates photos serially, so that concurrent uploads cannot exhaust memory."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._lock = threading.RLock()
        self._cached_evaluator: tuple[TrainingOptions, EnrolmentImageEvaluator] | None = None
        self._upload_directory = site.state_dir / "uploads"
        # Remove temporary files orphaned by a crash.
        shutil.rmtree(self._upload_directory, ignore_errors=True)

    def get_evaluator(self) -> EnrolmentImageEvaluator:
        """Return the evaluator, loading its models on first use or when the options change."""
        from edgeface.site.image_evaluation import EnrolmentImageEvaluator

        options = list_outputs_to_train(self._site, self._site.read_snapshot())[0].options
        with self._lock:
            if self._cached_evaluator is None or self._cached_evaluator[0] != options:
                self._cached_evaluator = options, EnrolmentImageEvaluator(options)
            return self._cached_evaluator[1]

    def filter_images(
        self,
        name: str,
        person_id: str,
        directories: Sequence[Path],
        excluded_path: Path | None = None,
    ) -> tuple[set[Path], dict[Path, str]]:
        """See `ImageFilter.filter_images`."""
        with self._lock:
            return self.get_evaluator().filter_images(name, person_id, directories, excluded_path)

    def find_matching_member(
        self, site: Site, person: PersonRecord, directories: Sequence[Path]
    ) -> PersonRecord | None:
        """See `ImageFilter.find_matching_member`."""
        with self._lock:
            return self.get_evaluator().find_matching_member(site, person, directories)

    def unload_evaluator(self) -> None:
        """Release the evaluator and its neural networks."""
        self._cached_evaluator = None

    def store_upload(self, db: ConsoleDatabase, invitation: Invitation, upload: IO[bytes]) -> None:
        """Count `upload` against `MAX_UPLOADS`, then re-encode, validate and store it."""
        invitations.increment_upload_count(db, invitation)
        with self._lock:
            self._validate_and_store_photo(db, invitation, self.reencode_without_metadata(upload))

    def store_frame(self, db: ConsoleDatabase, invitation: Invitation, jpeg: bytes) -> None:
        """Count the camera frame `jpeg` against `MAX_UPLOADS`, then validate and store it."""
        invitations.increment_upload_count(db, invitation)
        self._validate_and_store_photo(db, invitation, jpeg)

    def require_usable_photo(self, jpeg: bytes, reference_jpeg: bytes | None = None) -> None:
        """Raise PhotoRejectedError if `jpeg` has a defect or does not match `reference_jpeg`."""
        with self._lock:
            defect = self.get_evaluator().find_quality_defect(jpeg, reference_jpeg)
        if defect:
            raise PhotoRejectedError(
                f"{defect}. {_HINTS_BY_DEFECT[defect]}" if defect in _HINTS_BY_DEFECT else defect,
                defect=defect,
            )

    def _validate_and_store_photo(
        self, db: ConsoleDatabase, invitation: Invitation, jpeg: bytes
    ) -> None:
        self.require_usable_photo(
            jpeg, next(iter(invitations.read_photos(db, invitation.id).values()), None)
        )
        invitations.add_photo(db, invitation, jpeg)

    def reencode_without_metadata(self, upload: IO[bytes]) -> bytes:
        """Return `upload` as an upright JPEG within `MAX_STORED_SIDE_PIXELS`, without metadata."""
        with tempfile.TemporaryDirectory(
            dir=make_private_dir(self._upload_directory)
        ) as temporary_directory:
            with (path := Path(temporary_directory) / "upload").open("wb") as stream:
                shutil.copyfileobj(upload, stream)
            return encode_resized_photo(path, MAX_STORED_SIDE_PIXELS)


def encode_resized_photo(path: Path, max_side_pixels: int) -> bytes:
    """Return the photo at `path` as an upright JPEG within `max_side_pixels`, without metadata."""
    pixels = read_photo(path, max_side_pixels).pixels
    if (scale := max_side_pixels / max(pixels.shape)) < 1:
        size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return encode_jpeg(pixels, _JPEG_QUALITY)


def is_suspected_spoof(event: AuditEntry) -> bool:
    """Return whether `event` is a denial whose snapshot may show a photo, a screen or a replay."""
    return event.code in set(map(get_reason_code, _SPOOF_RESULTS))
