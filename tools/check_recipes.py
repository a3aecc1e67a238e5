"""Train each recipe that has no network on five photos per person, and identify the others.

    python -m tools.check_recipes PHOTOS [--cropped] [--recipe NAME]...

PHOTOS contains one directory per person. For non-mated comparisons, each half of the people is
enrolled in turn, and the other half supplies the probes.
"""

import argparse
import os
import tempfile
from pathlib import Path

from edgeface.train.recipes import RECIPES
from edgeface.vision.recordings import make_natural_sort_key
from tools.protocols.commands import (
    compute_rate,
    identify_photos,
    list_photos_by_person,
    train_bundle,
)

ENROLMENT_PHOTO_COUNT = 5


def evaluate_recipe(people, work_directory, *options):
    """Print the bundle size and identification rates for the `edgeface train` `options`."""

    def train_and_identify(members, subjects):
        """Enrol `members`; return the bundle and (name, face) for each probe of `subjects`."""
        bundle = train_bundle(
            work_directory,
            {name: people[name][:ENROLMENT_PHOTO_COUNT] for name in members},
            *options,
        )
        probes = [
            (name, path)
            for name in subjects
            for path in people[name][ENROLMENT_PHOTO_COUNT * (name in members) :]
        ]
        names, paths = zip(*probes, strict=True)
        return bundle, list(zip(names, identify_photos(bundle, paths), strict=True))

    names = list(people)
    bundle, mated_results = train_and_identify(names, names)
    non_mated_results = (
        train_and_identify(names[::2], names[1::2])[1]
        + train_and_identify(names[1::2], names[::2])[1]
    )
    print(*options, f"{bundle.stat().st_size:,} bytes")
    for label, outcomes in (
        ("rank-1 correct", [face["nearest"] == name for name, face in mated_results]),
        ("members accepted", [face["person"] == name for name, face in mated_results]),
        ("strangers accepted", [face["person"] is not None for _, face in non_mated_results]),
    ):
        print(f"  {label}:", compute_rate(outcomes), flush=True)


def main():
    """Evaluate the selected recipes."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cropped", action="store_true")
    parser.add_argument("--recipe", choices=RECIPES, action="append")
    args = parser.parse_args()
    people = list_photos_by_person(args.photos.resolve())
    people = {name: sorted(paths, key=make_natural_sort_key) for name, paths in people.items()}
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["EDGEFACE_HOME"] = f"{temporary_directory}/home"
        for recipe in args.recipe or RECIPES:
            evaluate_recipe(
                people, Path(temporary_directory), "--recipe", recipe, *["--cropped"] * args.cropped
            )


if __name__ == "__main__":
    main()
