"""The trainer's cache. Its files are readable only by their owner, and can be regenerated."""

import hashlib
import shutil
from pathlib import Path

import msgspec

from edgeface.bundle import codec
from edgeface.common.files import get_cache_dir, write_private_file

_DIGEST_BYTES = 32


def get_people_cache_directory() -> Path:
    """Return the parent directory of all per-person caches."""
    return get_cache_dir() / "people"


def get_person_cache_directory(person_id: str) -> Path:
    """Return the directory that contains all cached data of `person_id`."""
    return get_people_cache_directory() / person_id


def delete_person_cache(person_id: str) -> int:
    """Delete all cached data of `person_id`, and return the number of deleted files."""
    directory = get_person_cache_directory(person_id)
    if not directory.is_dir():
        return 0
    file_count = sum(1 for _ in directory.iterdir())
    shutil.rmtree(directory)
    return file_count


def load_cache_entry[Value](path: Path, value_type: type[Value]) -> Value | None:
    """Decode the entry at `path`. Return None if it is missing, corrupt or of another schema."""
    try:
        content = path.read_bytes()
        body = content[_DIGEST_BYTES:]
        if hashlib.sha256(body).digest() != content[:_DIGEST_BYTES]:
            return None
        json_bytes, _, array_bytes = body.partition(b"\n")
        return codec.decode_value(json_bytes, array_bytes, value_type)
    except FileNotFoundError, msgspec.DecodeError:
        return None


def save_cache_entry(path: Path, value: object) -> None:
    """Write `value` to `path`, prefixed with its SHA-256 digest."""
    body = b"\n".join(codec.encode_value(value))
    write_private_file(path, hashlib.sha256(body).digest() + body, durable=False)
