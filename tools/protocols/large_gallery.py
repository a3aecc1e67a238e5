"""Three LFW galleries of 104 people, each probed with 2,545 impostors."""

import itertools

import numpy as np

from tools.protocols.commands import compute_rate


def run_protocol(context):
    """Print the rank-1, false accept and false reject rates."""
    evaluate_galleries("crowd", context, list)


def evaluate_galleries(label, context, get_probes):
    """Print the rates, with each list of probe paths replaced by `get_probes(paths)`."""
    people = context.corpus.list_paths_by_person("lfw/members")
    impostor_paths = list(context.corpus.load_photos("lfw/strangers"))
    originals = [path for paths in people.values() for path in paths[3:]] + impostor_paths
    probes_by_original = dict(zip(originals, get_probes(originals), strict=True))
    mated_results, impostor_results = [], []
    # Each half of the impostors is scored with statistics from the other half.
    for fold, half in itertools.product(range(3), range(2)):
        gallery = list(people)[fold::3]
        population = context.derive_statistics(
            people=np.arange(len(people)) % 3 != fold, impostors=slice(1 - half, None, 2)
        )
        identifier = context.build_identifier(
            {name: people[name][:3] for name in gallery}, population
        )
        probes = [(name, path) for name in gallery for path in people[name][3:]][half::2]
        names, paths = zip(*probes, strict=True)
        mated_results += zip(names, identifier([*map(probes_by_original.get, paths)]), strict=True)
        impostor_results += identifier([*map(probes_by_original.get, impostor_paths[half::2])])

    print(
        f"{label}, rank-1 correct:",
        compute_rate([result.nearest == name for name, result in mated_results]),
    )
    print(
        f"{label}, strangers accepted:",
        compute_rate([result.person is not None for result in impostor_results]),
    )
    print(
        f"{label}, members rejected:",
        compute_rate([result.person != name for name, result in mated_results]),
    )
    if not context.use_commands:
        margin = sorted(result.margin for result in impostor_results)[
            -1 - len(impostor_results) // 1000
        ]
        rejected = [
            result.nearest != name or result.margin <= margin for name, result in mated_results
        ]
        print(f"{label}, members rejected at an a posteriori threshold:", compute_rate(rejected))
