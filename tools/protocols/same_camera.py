"""Data sets captured with one camera: some people are enrolled, and the others are impostors."""

import itertools
from dataclasses import replace

import numpy as np

from edgeface.bundle.archive import read_bundle
from edgeface.bundle.description import format_head
from edgeface.train.binomial_rates import BinomialRate
from edgeface.vision.image import read_photo
from edgeface.vision.synthetic_frames import compose_portrait_frame, simulate_capture, write_clip
from tools.protocols.commands import compute_rate, run_edgeface
from tools.protocols.identifiers import CommandIdentifier

SCORED_SITES = ("nuaa/live", "caltech", "orl", "yale")
ENROLMENT_PHOTO_COUNT = 5
PRESENTATION_FRAME_COUNT = 600


def run_protocol(context):
    """Print the identification rates for each site and gallery size."""
    run_halves_protocol(context)
    for site in SCORED_SITES:
        people = context.corpus.list_paths_by_person(site)
        names, population = list(people), context.derive_statistics(excluded_site=site)
        evaluate_galleries(f"{site}, everybody", context, people, [names], population)
        for gallery_size in (1, 2, 5):
            starts = range(0, len(names) - gallery_size + 1, gallery_size)
            galleries = [names[start : start + gallery_size] for start in starts]
            evaluate_galleries(
                f"{site}, {gallery_size} members", context, people, galleries, population
            )


def run_halves_protocol(context):
    """Print the identification rates of each site, with each half of its people enrolled."""
    for site in SCORED_SITES:
        people = context.corpus.list_paths_by_person(site)
        names, population = list(people), context.derive_statistics(excluded_site=site)
        evaluate_galleries(
            f"{site}, halves", context, people, [names[::2], names[1::2]], population
        )


def run_search_protocol(context):
    """Print the true accept rate of all Caltech members, for each search and seed."""
    people = context.corpus.list_paths_by_person("caltech")
    population = context.derive_statistics(excluded_site="caltech")
    enrolled = {name: paths[:ENROLMENT_PHOTO_COUNT] for name, paths in people.items()}
    probes = {path: name for name in people for path in people[name][ENROLMENT_PHOTO_COUNT:]}
    runs = [
        ("none", 0),
        *((search, seed) for seed in range(10) for search in ("default", "random")),
    ]
    for search, seed in runs:
        identifier = CommandIdentifier(
            replace(context, search=search, seed=seed), enrolled, population
        )
        results = zip(probes.values(), identifier(list(probes)), strict=True)
        print(
            f"--search {search} --seed {seed}: {identifier.bundle.stat().st_size:,} bytes, "
            f"{format_head(read_bundle(identifier.bundle))}; members accepted:",
            compute_rate([result.person == name for name, result in results]),
            flush=True,
        )


def run_long_presentation_protocol(context):
    """Print the unlock rate of 60-second impostor presentations, with liveness disabled."""
    rng = np.random.default_rng(0)
    for site in SCORED_SITES:
        people, population = (
            context.corpus.list_paths_by_person(site),
            context.derive_statistics(excluded_site=site),
        )
        names, unlocked_sources = list(people), set()
        for members in (names[::2], names[1::2]):
            enrolled = {name: people[name][:ENROLMENT_PHOTO_COUNT] for name in members}
            identifier = CommandIdentifier(context, enrolled, population)
            clips = [
                write_presentation(
                    context.work_directory / site / name,
                    [context.data_directory / path for path in people[name]],
                    rng,
                )
                for name in names
                if name not in members
            ]
            decisions = run_edgeface("replay", identifier.bundle, *clips, "--no-liveness", "--json")
            unlocked_sources |= {
                decision["source"] for decision in decisions if decision["action"] == "unlock"
            }
        print(
            f"{site}, 60-second presentations that unlock:",
            BinomialRate(len(unlocked_sources), len(names)),
        )


def write_presentation(output_directory, photos, rng):
    """Write a clip that cycles through `photos` with simulated sensor noise; return its path."""
    images = [read_photo(photo).pixels for photo in photos]
    images = [compose_portrait_frame(pixels) if len(pixels) < 200 else pixels for pixels in images]
    jpegs = [simulate_capture(pixels, rng) for pixels in images for _ in range(3)]
    return write_clip(
        output_directory, itertools.islice(itertools.cycle(jpegs), PRESENTATION_FRAME_COUNT)
    )


def evaluate_galleries(label, context, people, galleries, population):
    """Print the false accept, true accept and rank-1 rates, pooled over `galleries`."""
    false_accepts, true_accepts, rank_one_matches = [], [], []
    for gallery in galleries:
        enrolled = {name: people[name][:ENROLMENT_PHOTO_COUNT] for name in gallery}
        probes = [
            (name, path)
            for name in people
            for path in people[name]
            if path not in enrolled.get(name, ())
        ]
        names, paths = zip(*probes, strict=True)
        for name, result in zip(
            names, context.build_identifier(enrolled, population)(paths), strict=True
        ):
            if name in enrolled:
                true_accepts.append(result.person == name)
                rank_one_matches.append(result.nearest == name)
            else:
                false_accepts.append(result.person is not None)
    outcomes = {
        "strangers accepted": false_accepts,
        "members accepted": true_accepts,
        "rank-1 correct": rank_one_matches,
    }
    for name, values in outcomes.items():
        print(f"{label}, {name}:", compute_rate(values), flush=True)


def run_single_recording_protocol(context):
    """Enrol each NUAA subject from one recording, and probe with their other recordings."""
    site = "nuaa/live"
    people, population = (
        context.corpus.list_paths_by_person(site),
        context.derive_statistics(excluded_site=site),
    )
    recordings = {
        name: [
            list(frames) for _, frames in itertools.groupby(paths, lambda path: path.split("/")[3])
        ]
        for name, paths in people.items()
    }
    false_rejects = []
    for fold in range(max(map(len, recordings.values()))):
        enrolled = {
            name: person_recordings[fold % len(person_recordings)][:ENROLMENT_PHOTO_COUNT]
            for name, person_recordings in recordings.items()
        }
        identifier = context.build_identifier(enrolled, population)
        for name, person_recordings in recordings.items():
            if fold < len(person_recordings) > 1:
                probe_paths = [path for path in people[name] if path not in person_recordings[fold]]
                false_rejects += [result.person != name for result in identifier(probe_paths)]
    print("nuaa/live, frames of another recording rejected:", compute_rate(false_rejects))
