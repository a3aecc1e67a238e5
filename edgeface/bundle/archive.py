"""The bundle file: a signed header, then a zip of the manifest, its arrays and the networks."""

import contextlib
import hashlib
import io
import shutil
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle import codec
from edgeface.bundle.embedder_selection import EmbedderSelection, decode_selection
from edgeface.bundle.manifest import (
    DETECTOR_FILE,
    EMBEDDER_FILE,
    FLOAT_PATCH_FILE,
    FORMAT_VERSION,
    LIVENESS_FILES,
    Manifest,
)
from edgeface.bundle.migrations.v002_access_list import migrate_manifest
from edgeface.bundle.signing import compute_fingerprint, get_public_key, is_valid_signature
from edgeface.common.errors import EdgefaceError

MAGIC = b"EDGEFACE"
MAX_FILE_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 128 * 2**20
MAX_ENTRIES = 16
_HEADER = struct.Struct("<8sIQ32s")  # magic, format version, zip length, signer
_SIGNATURE_BYTES = 64
_ZIP_OFFSET = _HEADER.size + _SIGNATURE_BYTES
_NETWORK_PREFIX = "networks/"


class BundleError(EdgefaceError):
    """A bundle is invalid, untrusted or unusable by this release."""

    code = "invalid_bundle"


@dataclass(frozen=True)
class Bundle:
    """An unpacked bundle whose signature has been verified."""

    manifest: Manifest
    networks: Mapping[str, bytes]
    signer: bytes
    size_bytes: int  # size of the bundle file
    format: int = FORMAT_VERSION  # the file's format; `manifest` is migrated to the latest

    @property
    def checks_liveness(self) -> bool:
        """Whether the bundle contains the presentation attack detection networks."""
        return set(LIVENESS_FILES) <= set(self.networks)

    @property
    def embedder_selection(self) -> EmbedderSelection | None:
        """The embedder network's `EmbedderSelection`, or None if the bundle records none."""
        return decode_selection(self.networks.get(EMBEDDER_FILE, b""))

    @property
    def selected_indices(self) -> list[int]:
        """The texture embedder's coefficients, or the embedder network's DCT frequencies."""
        if texture := self.manifest.texture:
            return texture.selected_indices
        return list(selection.frequencies) if (selection := self.embedder_selection) else []


def pack_bundle(manifest: Manifest, networks: Mapping[str, bytes], key: Ed25519PrivateKey) -> bytes:
    """Return the content of a bundle file signed with `key`. `networks` is keyed by file name."""
    manifest_json, array_data = codec.encode_value(manifest)
    entries = {"manifest.json": manifest_json, "arrays.bin": array_data}
    entries |= {_NETWORK_PREFIX + name: content for name, content in sorted(networks.items())}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries.items():
            info = zipfile.ZipInfo(name)
            info.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(info, "w") as stream:
                # zipfile has no parameter for the deflate strategy.
                stream._compressor = _create_compressor(name)  # type: ignore[attr-defined]
                stream.write(content)
    return sign_payload(buffer.getvalue(), key, manifest.format_version)


def compute_network_bytes(networks: Mapping[str, bytes]) -> int:
    """Return the compressed size of `networks` in a bundle. `networks` is keyed by file name."""
    size_bytes = 0
    for name, content in networks.items():
        compressor = _create_compressor(_NETWORK_PREFIX + name)
        size_bytes += len(compressor.compress(content)) + len(compressor.flush())
    return size_bytes


def _create_compressor(entry_name: str) -> zlib._Compress:
    # Huffman-only coding: the embedder's weights have few distinct values but no repeated
    # sequences, so LZ77 matching enlarges them. A compression level above 1 only adds CPU time.
    is_embedder = entry_name == _NETWORK_PREFIX + EMBEDDER_FILE
    strategy = zlib.Z_HUFFMAN_ONLY if is_embedder else zlib.Z_DEFAULT_STRATEGY
    return zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=strategy)


def sign_payload(payload: bytes, key: Ed25519PrivateKey, version: int = FORMAT_VERSION) -> bytes:
    """Prefix the zip `payload` with a header and an Ed25519 signature of both."""
    header = _HEADER.pack(MAGIC, version, len(payload), get_public_key(key))
    return header + key.sign(header + hashlib.sha256(payload).digest()) + payload


def read_bundle_bytes(path: Path) -> bytes:
    """Read up to `MAX_FILE_BYTES + 1` bytes of `path`, so that an oversized file is detected."""
    try:
        with path.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BundleError(f"cannot read the bundle {path}: {error.strerror}", path=path) from error


def read_bundle(path: Path, trusted_keys: Collection[bytes] | None = None) -> Bundle:
    """Read and verify the bundle at `path`. `trusted_keys` of None accepts any signer."""
    return parse_bundle(read_bundle_bytes(path), trusted_keys, str(path))


def parse_bundle(
    content: bytes, trusted_keys: Collection[bytes] | None = None, label: str = "the bundle"
) -> Bundle:
    """Verify and unpack a bundle, or raise BundleError.

    `trusted_keys` of None accepts any signer. `label` identifies the bundle in error messages.
    """
    signer, version = _verify_signature(content, trusted_keys, label)
    with _translate_parse_errors(label):
        manifest, networks = _decode_archive(content, version, include_networks=True)
        required_networks = set() if manifest.texture else {DETECTOR_FILE, EMBEDDER_FILE}
        if set(networks) - {FLOAT_PATCH_FILE} not in (
            required_networks,
            required_networks | set(LIVENESS_FILES),
        ):
            raise ValueError(
                f"invalid combination of networks: {sorted(networks)}; the manifest requires "
                f"{sorted(required_networks)}, with all or none of {sorted(LIVENESS_FILES)}"
            )
    return Bundle(manifest, networks, signer, len(content), version)


def parse_manifest(content: bytes, label: str = "the bundle") -> Manifest:
    """Return the manifest in `content` without unpacking the networks. Accepts any signer."""
    _, version = _verify_signature(content, None, label)
    with _translate_parse_errors(label):
        return _decode_archive(content, version, include_networks=False)[0]


def _decode_archive(
    content: bytes, version: int, *, include_networks: bool
) -> tuple[Manifest, dict[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = _extract_entries(archive, include_networks=include_networks)
    manifest_json, array_data = entries.pop("manifest.json"), entries.pop("arrays.bin")
    manifest = codec.decode_value(
        migrate_manifest(manifest_json) if version == 1 else manifest_json,
        array_data,
        Manifest,
    )
    if version != 1 and manifest.access.site is None:
        raise ValueError(f"manifest.access.site is None; format {version} requires a site id")
    return manifest, {name.removeprefix(_NETWORK_PREFIX): graph for name, graph in entries.items()}


@contextlib.contextmanager
def _translate_parse_errors(label: str) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        msgspec.DecodeError,
        KeyError,
        ValueError,
        EOFError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise BundleError(f"{label} is signed but malformed: {error}") from error


def _verify_signature(
    content: bytes, trusted_keys: Collection[bytes] | None, label: str
) -> tuple[bytes, int]:
    """Verify `content` against `trusted_keys`; return the signer's key and format version."""
    if len(content) > MAX_FILE_BYTES:
        raise BundleError(
            f"{label} is too large: the limit is {MAX_FILE_BYTES >> 20} MB, got at least "
            f"{len(content)} bytes",
            limit=MAX_FILE_BYTES,
            size=len(content),
        )
    if not content.startswith(MAGIC):
        raise BundleError(
            f"{label} is not a signed edgeface bundle: expected the magic bytes {MAGIC!r}, "
            f"got {len(content)} bytes without that prefix"
        )
    if len(content) < _ZIP_OFFSET:
        raise BundleError(
            f"{label} is truncated: {len(content)} bytes, expected at least {_ZIP_OFFSET}; "
            "copy it again",
            size=len(content),
        )
    _, version, zip_length, signer = _HEADER.unpack_from(content)
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{label} has the newer format {version} and this release reads up to "
            f"{FORMAT_VERSION}; upgrade edgeface",
            version=version,
        )
    if len(content) < _ZIP_OFFSET + zip_length:
        raise BundleError(
            f"{label} is truncated: {len(content)} bytes, expected {_ZIP_OFFSET + zip_length}; "
            "copy it again",
            size=len(content),
            expected_size=_ZIP_OFFSET + zip_length,
        )
    message = content[: _HEADER.size] + hashlib.sha256(memoryview(content)[_ZIP_OFFSET:]).digest()
    if not is_valid_signature(signer, content[_HEADER.size : _ZIP_OFFSET], message):
        raise BundleError(
            f"{label} is corrupt or was tampered with: its signature does not match "
            f"(signer {compute_fingerprint(signer)})"
        )
    if trusted_keys is not None and signer not in trusted_keys:
        raise BundleError(
            f"{label} is signed by key {compute_fingerprint(signer)}, which is not trusted",
            signer=compute_fingerprint(signer),
        )
    return bytes(signer), version


def _extract_entries(archive: zipfile.ZipFile, *, include_networks: bool) -> dict[str, bytes]:
    entries = archive.infolist()
    unpacked_bytes = sum(entry.file_size for entry in entries)
    if len(entries) > MAX_ENTRIES:
        raise ValueError(
            f"the archive unpacks to {len(entries)} files; MAX_ENTRIES is {MAX_ENTRIES}"
        )
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"the archive unpacks to {unpacked_bytes} bytes; "
            f"MAX_UNPACKED_BYTES is {MAX_UNPACKED_BYTES}"
        )
    content_by_name = {}
    for entry in entries:
        if not include_networks and entry.filename.startswith(_NETWORK_PREFIX):
            continue
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(
                f"zip entry {entry.filename[:40]!r} uses unsupported compression method "
                f"{entry.compress_type}"
            )
        with archive.open(entry) as stream, io.BytesIO() as content:
            # Copy in chunks: no second buffer, and bounded even if `entry.file_size` is false.
            shutil.copyfileobj(stream, content)
            content_by_name[entry.filename] = content.getvalue()
    return content_by_name


def try_read_manifest(bundle_path: Path) -> Manifest | None:
    """Return the manifest of `bundle_path`, or None if the file is missing or invalid."""
    try:
        return parse_manifest(read_bundle_bytes(bundle_path))
    except BundleError:
        return None
