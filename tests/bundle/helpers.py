"""Helpers that derive later revisions of a trained bundle, and read or build bundle archives."""

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from edgeface.bundle.archive import pack_bundle, parse_bundle, read_bundle, sign_payload
from edgeface.bundle.slots import SlotManager, build_slot
from edgeface.bundle.trust import write_trusted_keys
from edgeface.recognition.recognizer import Recognizer
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import DoorDatabase

FORMAT_1_BUNDLES = sorted(Path(__file__).parent.glob("format-1-*.edgeface"))
SIGNING_KEY = Ed25519PrivateKey.generate()


def revise_access_list(original, revision_offset, **member_fields):
    """Return the list `revision_offset` revisions later, with `member_fields` set on everyone."""
    new_revisions = [
        hashlib.sha256(f"{original.revision} {step}".encode()).hexdigest()[:16]
        for step in range(revision_offset)
    ]
    revision, *history = *reversed(new_revisions), original.revision, *original.history
    return replace(
        original,
        site=original.site or "5" * 16,
        number=original.number + revision_offset,
        revision=revision,
        history=tuple(history),
        members=tuple(replace(member, **member_fields) for member in original.members),
    )


def repack_bundle(
    bundle: Path, key, *, revision_offset=0, transform_network=bytes, **member_fields
) -> bytes:
    """Return the content of a later revision of `bundle`, signed with `key`.

    `transform_network` is applied to each network, and `member_fields` are set on every member.
    """
    original = read_bundle(bundle)
    manifest = original.manifest
    access_list = revise_access_list(manifest.access, revision_offset, **member_fields)
    manifest = replace(manifest, release=manifest.release + revision_offset, access=access_list)
    return pack_bundle(
        manifest, {name: transform_network(graph) for name, graph in original.networks.items()}, key
    )


def install_unchecked_bundle(state_dir: Path, content: bytes):
    """Trust the signer, and install the access list and model without a self-test."""
    bundle = parse_bundle(content)
    write_trusted_keys(state_dir, [bundle.signer])
    with DoorDatabase(state_dir) as database:
        access_lists.replace_access_list(database, bundle.manifest.access, "test")
    SlotManager(state_dir).activate_slot(slot := build_slot(content, bundle), content)
    return slot


def read_zip_entries(content):
    """Return the content of each entry of a bundle's zip archive, by name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_signed_archive(entries, version=1, key=SIGNING_KEY):
    """Return a signed bundle file of format `version` that contains `entries` unvalidated."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return sign_payload(buffer.getvalue(), key, version)


def load_and_self_test(content):
    """Parse the bundle file `content`, and run the recognizer's self-test."""
    with np.errstate(all="ignore"):
        Recognizer(parse_bundle(content)).run_self_test()
