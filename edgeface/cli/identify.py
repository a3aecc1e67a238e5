"""edgeface identify: identify the faces in images."""

import argparse
import gc
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeface import load
from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.common.errors import MissingResourceError
from edgeface.common.parallel import map_items_in_parallel
from edgeface.recognition.recognizer import Identification, Recognizer
from edgeface.vision.image import PHOTO_SUFFIXES, DecodedPhoto, ImageError, read_photo, walk_files

_MAX_BATCH_SIZE = 8
_MAX_BATCH_BYTES = 8 * 2**20  # a thread identifies its decoded photos once they exceed this

type _Result = list[Identification] | ImageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface identify` to `parser`."""
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="an image file or a directory of images"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per file")
    parser.add_argument(
        "--draw",
        type=Path,
        metavar="DIR",
        help="write copies with boxes and names to this directory",
    )


def run_command(args: argparse.Namespace) -> int:
    """Print the faces in each image in `args.paths`. Return 1 if any image is unreadable."""
    recognizer = load(args.bundle)
    # The imported modules live until exit, where traversing them takes a tenth of a one-photo run.
    gc.freeze()
    image_paths = list(_iter_image_paths(args.paths))
    if not image_paths:
        raise MissingResourceError(
            f"no images found in paths {', '.join(args.paths)}", paths=args.paths
        )

    # Short batches for few files, so that every thread gets work.
    batch_size = min(1 + len(image_paths) // 32, _MAX_BATCH_SIZE)
    results = itertools.chain.from_iterable(
        map_items_in_parallel(
            lambda batch: _identify_files(recognizer, batch, args.draw),
            itertools.batched(image_paths, batch_size, strict=False),
        )
    )
    exit_status = 0
    for image_path, result in zip(image_paths, results, strict=True):
        if isinstance(result, ImageError):
            exit_status = 1
        (_print_json_result if args.json else _print_text_result)(image_path, result)
    return exit_status


def _identify_files(
    recognizer: Recognizer, image_paths: Sequence[str], draw_directory: Path | None
) -> list[_Result]:
    """Return the result for each of `image_paths`, and annotate copies in any `draw_directory`."""
    results: dict[str, _Result] = {}
    photos: dict[str, DecodedPhoto] = {}
    for index, image_path in enumerate(image_paths, 1):
        try:
            photos[image_path] = recognizer.read_probe(Path(image_path))
        except ImageError as error:
            results[image_path] = error
        pending_bytes = sum(photo.pixels.nbytes for photo in photos.values())
        if pending_bytes > _MAX_BATCH_BYTES or index == len(image_paths):
            identifications = recognizer.identify_photos(list(photos.values()))
            for photo_path, faces in zip(photos, identifications, strict=True):
                results[photo_path] = faces
                if draw_directory:
                    _draw_faces(Path(photo_path), photos[photo_path], faces, draw_directory)
            photos.clear()
    return [results[image_path] for image_path in image_paths]


def _draw_faces(
    image_path: Path, photo: DecodedPhoto, faces: list[Identification], draw_directory: Path
) -> None:
    from edgeface.vision.annotation import save_annotated_image

    labels = [(face.box, face.person or "unknown", bool(face.person)) for face in faces]
    colour_photo = photo if photo.pixels.ndim == 3 else read_photo(image_path)
    save_annotated_image(colour_photo, labels, draw_directory, image_path.stem)


def _iter_image_paths(paths: Sequence[str]) -> Iterator[str]:
    """Yield `paths`, with each directory replaced by the image files below it."""
    for path in paths:
        if Path(path).is_dir():
            file_paths = walk_files(Path(path))
            yield from (
                str(image_path)
                for image_path in file_paths
                if image_path.suffix.lower() in PHOTO_SUFFIXES
            )
        else:
            yield path


def _print_json_result(image_path: str, result: _Result) -> None:
    if isinstance(result, ImageError):
        print_json({"file": image_path, "error": str(result)})
    else:
        faces = [vars(face) | {"score": round(face.score, 5)} for face in result]
        print_json({"file": image_path, "faces": faces})


def _print_text_result(image_path: str, result: _Result) -> None:
    if isinstance(result, ImageError):
        print_stderr(f"edgeface: {image_path}: {result}")
        return
    if not result:
        print_text(f"{image_path}: no face")
    for face in result:
        print_text(
            f"{image_path}: {face.person or face.reason} ({face.score:.2f}) at {list(face.box)}"
        )
