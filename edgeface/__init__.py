"""Face recognition for doors.

import edgeface

edgeface.train_bundle("photos", "door.edgeface")
for face in edgeface.load("door.edgeface").identify("visitor.jpg"):
    print(face.person, face.score)
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from edgeface.common.errors import EdgefaceError
from edgeface.common.version import __version__

if TYPE_CHECKING:
    from edgeface.recognition.recognizer import Recognizer
    from edgeface.site.training import train_bundle

__all__ = ["EdgefaceError", "__version__", "load", "train_bundle"]


# The annotation is quoted so that `inspect.signature` works without importing the class.
def load(
    bundle: str | os.PathLike[str], *, trusted_keys: str | Iterable[str] | None = None
) -> "Recognizer":  # noqa: UP037
    """Load `bundle`. Raises EdgefaceError if it is invalid, or its signer is not trusted.

    `trusted_keys` is one or more public keys, as `edgeface key` prints them. None trusts whoever
    wrote the file, and an empty collection trusts nobody.
    """
    from edgeface.bundle.archive import read_bundle
    from edgeface.bundle.trust import parse_public_key
    from edgeface.recognition.recognizer import Recognizer

    if isinstance(trusted_keys, str):
        trusted_keys = [trusted_keys]
    public_keys = None if trusted_keys is None else set(map(parse_public_key, trusted_keys))
    recognizer = Recognizer(read_bundle(Path(bundle), public_keys))
    recognizer.run_self_test(liveness=False)
    return recognizer


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Lazy import: the training dependencies are not installed on a door.
        if name != "train_bundle":
            raise AttributeError(f"module 'edgeface' has no attribute {name!r}")
        from edgeface.site.training import train_bundle

        return train_bundle
