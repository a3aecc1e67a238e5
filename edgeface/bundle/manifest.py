"""The schema of a bundle's manifest."""

import hashlib
from typing import Annotated

import msgspec

from edgeface.access.access_list import MAX_MEMBERS, AccessList, HexId, Name
from edgeface.bundle import codec
from edgeface.common.names import normalize_name
from edgeface.model.gallery import Gallery
from edgeface.model.pipeline import ScoringModel
from edgeface.model.texture import TextureModel

FORMAT_VERSION = 3
_TEMPLATE_FORMAT_VERSION = 2
NETWORK_EMBEDDER_ID = "network"
MAX_PEOPLE = MAX_MEMBERS
DETECTOR_FILE, EMBEDDER_FILE, LIVENESS_FILES = (
    "detector.onnx",
    "embedder.onnx",
    ("near.onnx", "wide.onnx"),
)
FLOAT_PATCH_FILE = "embedder-float.patch"  # optional: converts the int8 embedder to float
_EMPTY_ACCESS_LIST = AccessList(None, 0, "0" * 16, history=(), members=())


def derive_legacy_person_id(name: str) -> str:
    """Return the person id that release 0.1 derived from `name` and used in revocations."""
    return hashlib.sha256(normalize_name(name).encode()).hexdigest()[:16]


class EnrolledPerson(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A person with a template in the model. Access rights are in the access list."""

    id: HexId
    name: Name
    photos: int
    consent: str | None = None  # ISO date on which consent was recorded


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    """A face recognition model, and the access list that was current when it was trained."""

    release: Annotated[int, msgspec.Meta(ge=0, lt=2**47)]  # build time, Unix time in ms
    recipe: str
    target: str | None
    seed: int
    cropped: bool
    false_accept: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    people: Annotated[tuple[EnrolledPerson, ...], msgspec.Meta(min_length=1, max_length=MAX_PEOPLE)]
    texture: TextureModel | None  # None if ONNX networks detect and embed the faces
    gallery: Gallery
    ranker: ScoringModel | None
    access: AccessList = _EMPTY_ACCESS_LIST  # a bundle file always sets `access`

    def __post_init__(self) -> None:
        if len({person.id for person in self.people}) != len(self.people):
            raise ValueError(
                "people contains duplicate ids: "
                f"got {len({person.id for person in self.people})} distinct ids "
                f"for {len(self.people)} people"
            )
        if len(self.gallery.templates) != len(self.people):
            raise ValueError(
                f"gallery has {len(self.gallery.templates)} templates, "
                f"expected {len(self.people)} (one per person)"
            )

    @property
    def format_version(self) -> int:
        """The lowest bundle format version that can encode every field of this manifest."""
        access = self.access
        has_format_3_fields = any(
            (self.gallery.machines, access.blocked_cards, access.door_names, access.group_names)
        ) or any(
            entry.first_day
            or entry.extra_cards
            or entry.is_consumed
            or entry.mode == "face-or-card"
            for entry in access.members
        )
        return FORMAT_VERSION if has_format_3_fields else _TEMPLATE_FORMAT_VERSION

    @property
    def embedder_id(self) -> str:
        """The embedder's identifier. Templates are comparable only if their embedder ids match."""
        if self.texture is None:
            return NETWORK_EMBEDDER_ID
        return hashlib.sha256(b"".join(codec.encode_value(self.texture.embedder))).hexdigest()[:16]

    def get_person_ids(self) -> set[str]:
        """Return the ids of all people in the gallery or the access list."""
        return {person.id for person in self.people} | {member.id for member in self.access.members}
