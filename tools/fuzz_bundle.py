"""Fuzz the bundle parser with correctly signed input: python -m tools.fuzz_bundle [COUNT]

Signature verification rejects all other corruption, so this models a faulty or malicious trainer.
"""

import sys

from edgeface.bundle.archive import BundleError, parse_bundle, sign_payload
from tests.bundle.helpers import (
    FORMAT_1_BUNDLES,
    SIGNING_KEY,
    build_signed_archive,
    load_and_self_test,
    read_zip_entries,
)
from tools.fuzz_door import run_fuzzer


def generate_targets():
    """Yield (name, (seed input, parser, expected errors)) for each part of a bundle."""
    for path in FORMAT_1_BUNDLES:
        content = path.read_bytes()
        entries = read_zip_entries(content)
        load_and_self_test(content)
        for name in ("manifest.json", "arrays.bin"):

            def load_with_entry(entry, name=name, entries=entries):
                load_and_self_test(build_signed_archive(entries | {name: entry}))

            yield f"{path.stem} {name}", (entries[name], load_with_entry, (BundleError,))
    archive = content[content.index(b"PK\3\4") :]
    yield (
        "zip",
        (
            archive,
            lambda zip_content: parse_bundle(sign_payload(zip_content, SIGNING_KEY, 1)),
            (BundleError,),
        ),
    )


if __name__ == "__main__":
    run_fuzzer(dict(generate_targets()), int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
