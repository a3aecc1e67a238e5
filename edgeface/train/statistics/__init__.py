"""Aggregate statistics that ship with the trainer. tools/derive_*.py make them."""

import os
import zipfile
from pathlib import Path

from edgeface.bundle import codec


def get_statistics_path(name: str) -> Path:
    """A file in EDGEFACE_STATISTICS, if there is one, takes the place of the shipped one."""
    folder = os.environ.get("EDGEFACE_STATISTICS")
    own = Path(folder, f"{name}.zip") if folder else None
    return own if own and own.exists() else Path(__file__).with_name(f"{name}.zip")


def load_statistics[Value](name: str, kind: type[Value]) -> Value:
    with zipfile.ZipFile(get_statistics_path(name)) as archive:
        return codec.decode_value(archive.read("fields.json"), archive.read("arrays.bin"), kind)


def save_statistics(path: Path, value: object) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for entry, content in zip(
            ("fields.json", "arrays.bin"), codec.encode_value(value), strict=True
        ):
            archive.writestr(zipfile.ZipInfo(entry), content, zipfile.ZIP_DEFLATED)
