"""edgeface export: write a bundle's model for other runtimes."""

import argparse
import io
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edgeface.bundle.archive import read_bundle
from edgeface.bundle.description import format_size
from edgeface.cli.common.output import print_text
from edgeface.common.errors import UsageError
from edgeface.common.files import write_private_file
from edgeface.site.site_discovery import find_site_for_bundle
from edgeface.storage.door.audit import get_command_actor
from edgeface.train.export.export_records import record_export
from edgeface.train.export.model_arrays import collect_model_arrays
from edgeface.train.export.onnx_graph import build_onnx_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface export` to `parser`."""
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="FILE.onnx or FILE.npz"
    )


def run_command(args: argparse.Namespace) -> int:
    """Write the model in the format that the suffix of `args.output` selects."""
    suffix = args.output.suffix.lower()
    if suffix not in (".onnx", ".npz"):
        raise UsageError(
            f"the output path must end in .onnx or .npz, got {args.output}", path=args.output
        )
    bundle = read_bundle(args.bundle)
    # The bundle's own access list lacks the revocations made after training.
    if site := find_site_for_bundle(args.bundle, bundle.manifest.access, get_command_actor()):
        manifest = msgspec.structs.replace(bundle.manifest, access=site.read_access_list())
        bundle = replace(bundle, manifest=manifest)
    if suffix == ".onnx":
        content = build_onnx_model(bundle)
    else:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **collect_model_arrays(bundle.manifest))
        content = buffer.getvalue()
    record_export(args.output, content, bundle.manifest.get_person_ids())
    write_private_file(args.output, content)
    print_text(f"{args.output}: {format_size(len(content))}")
    return 0
