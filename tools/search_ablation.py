"""Compare coefficient selection methods for the lean embedder, at equal model size.

    python -m tools.search_ablation DATA

Reports the true match rate at a false match rate of 0.001, on held-out data sets. Every search has
the same evaluation budget. The baseline, "none", is the conventional selection: the lowest DCT
frequencies of every plane.
"""

import argparse
from pathlib import Path

import numpy as np

from edgeface.bundle.codec import compute_encoded_size
from edgeface.model.stages import DctTransform
from tools.derive_texture import ENROLMENT_PHOTO_COUNTS, EmbedderEvaluator, fit_texture_stages
from tools.texture_regression import EmbeddingRegression

SEED_COUNT = 10
LOWEST_FREQUENCIES = {256: DctTransform(4, 1), 1024: DctTransform(8, 2)}


def print_result_row(search_name, embedders, evaluator):
    """Print the size in KB, and the mean and standard deviation of each true match rate."""
    percentages = 100 * np.array(
        [evaluator.compute_true_match_rates(embedder) for embedder in embedders]
    )
    columns = np.column_stack([percentages, percentages.mean(axis=1)]).T
    cells = (f"{column.mean():.1f} ± {column.std(ddof=len(column) > 1):.1f}" for column in columns)
    print(
        search_name,
        f"{compute_encoded_size(embedders[0]) / 1000:.0f}",
        *cells,
        sep="\t",
        flush=True,
    )


def main():
    """Print one table row per coefficient count and search method."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    eye_steps, textons, examples = fit_texture_stages(data_directory)
    regression, evaluator = (
        EmbeddingRegression((textons,), *examples),
        EmbedderEvaluator(data_directory, eye_steps, textons),
    )
    print("search", "KB", *ENROLMENT_PHOTO_COUNTS, "mean", sep="\t")
    for coefficient_count, dct_stage in LOWEST_FREQUENCIES.items():
        baseline = EmbeddingRegression((textons, dct_stage), *examples)
        print_result_row(
            "none", [baseline.build_embedder(np.ones(coefficient_count, bool))], evaluator
        )
        for search_name in ("random", "swarm", "guided swarm"):
            masks = (
                regression.select_coefficients(coefficient_count, search_name, seed)
                for seed in range(SEED_COUNT)
            )
            print_result_row(search_name, list(map(regression.build_embedder, masks)), evaluator)


if __name__ == "__main__":
    main()
