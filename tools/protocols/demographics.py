"""False accept rates by age range and origin, on UTKFace.

A gallery has two LFW adults and either 1 or 20 members of the group. UTKFace has no identity labels
and repeats people, so only probes of the other sex are certain to be non-mated. The statistics are
derived from one half of the files, and the other half is scored.
"""

import itertools
import random

from edgeface.train.binomial_rates import BinomialRate
from tools.protocols.corpus import filter_by_quality, parse_demographics

AGE_RANGES = ((0, 2), (3, 5), (6, 12), (13, 19), (20, 39), (40, 59), (60, 74), (75, 120))
ORIGINS = ("white", "Black", "Asian", "Indian", "other")
SCORED_HALF = 1
MAX_GALLERIES = 200  # per group
COHORT_GALLERY_SIZE = 20


def split_by_demographic(paths):
    """Yield (label, paths) for each age range, and for the adults of each origin."""
    for min_age, max_age in AGE_RANGES:
        yield (
            f"aged {min_age}-{max_age}",
            [path for path in paths if min_age <= parse_demographics(path)[0] <= max_age],
        )
    adults = [path for path in paths if parse_demographics(path)[0] >= 20]
    for code, origin in enumerate(ORIGINS):
        yield f"adults, {origin}", [path for path in adults if parse_demographics(path)[2] == code]


def run_protocol(context, half=SCORED_HALF):
    """Print each group's false accept rate, scoring half `half` (0 or 1) of the files."""
    corpus = context.corpus
    population = context.derive_statistics(half=1 - half, people=slice(1, None, 2))
    people = list(corpus.list_paths_by_person("lfw/members").items())[::2]
    adults = itertools.cycle((name, photos[:3]) for name, photos in people)

    def evaluate_galleries(label, galleries, paths):
        accepted_count = probe_count = second_factor_count = enrolled_count = 0
        if context.sample_size and context.sample_size < len(galleries):
            label += f", {context.sample_size} of {len(galleries)} galleries"
            galleries = random.Random(context.seed).sample(galleries, context.sample_size)
        for members in galleries:
            gallery = dict(itertools.islice(adults, 2))
            gallery |= {f"member {index}": [path] for index, path in enumerate(members)}
            identifier, sex = (
                context.build_identifier(gallery, population),
                parse_demographics(members[0])[1],
            )
            results = identifier([path for path in paths if parse_demographics(path)[1] != sex])
            accepted_count += sum(result.person is not None for result in results)
            probe_count += len(results)
            second_factor_count += len(identifier.second_factor_names)
            enrolled_count += len(members)
        print(
            f"groups, {label}: strangers accepted {BinomialRate(accepted_count, probe_count)}; "
            f"{second_factor_count} of {enrolled_count} members need a card or PIN",
            flush=True,
        )

    for name, paths in split_by_demographic(
        [path for path, path_half in corpus.half_by_path.items() if path_half == half]
    ):
        usable_paths = [path for path in paths if filter_by_quality([corpus.get_face(path)])]
        evaluate_galleries(
            name,
            [[path] for path in usable_paths[:: -(-len(usable_paths) // MAX_GALLERIES)]],
            paths,
        )
        by_sex = (
            [path for path in usable_paths if parse_demographics(path)[1] == sex] for sex in (0, 1)
        )
        cohort_galleries = [
            same_sex_paths[start :: len(same_sex_paths) // COHORT_GALLERY_SIZE][
                :COHORT_GALLERY_SIZE
            ]
            for same_sex_paths in by_sex
            for start in range(len(same_sex_paths) // COHORT_GALLERY_SIZE)
        ]
        evaluate_galleries(f"{name}, {COHORT_GALLERY_SIZE} members", cohort_galleries, paths)
