"""The recipes without neural networks: `lean`, and the improved variant of each published method.

All of them match faces with the shipped texture embedder. A published method adds a ranker, whose
top candidate must be the same person.
"""

from edgeface.common.arrays import Array
from edgeface.common.errors import UsageError
from edgeface.train.fitting.embedding_head import select_embedding_head
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.fitting.ranker import RankerSpec, fit_ranker_spec
from edgeface.train.fitting.tuning import KERNEL_WIDTHS, SVM_COSTS, Hyperparameters, SearchStrategy

__all__ = ["RANKER_SPECS", "RECIPES", "FitResult", "fit_ranker", "select_embedding_head"]

_KERNEL_SEARCH_SPACE = {"shrinkage": (0.04, 0.08, 0.15, 0.4), "width": KERNEL_WIDTHS}
RANKER_SPECS = {
    spec.name: spec
    for spec in (
        RankerSpec(
            "ga-svm",
            Hyperparameters(),
            {"cost": SVM_COSTS, **_KERNEL_SEARCH_SPACE},
            transform="wavelet",
        ),
        RankerSpec("frog-svm", Hyperparameters("frog SVM")),
        RankerSpec("ga-match", Hyperparameters("GA matcher", vectors_per_person=8)),
        RankerSpec(
            "wavelet-rvm",
            Hyperparameters("RVM"),
            {"vectors_per_person": (1, 5), **_KERNEL_SEARCH_SPACE},
            max_evaluations=36,
            transform="wavelet",
            use_median_filter=True,
        ),
        RankerSpec("bpso-dct", Hyperparameters("nearest neighbour"), use_bpso=True),
    )
}
RECIPES: tuple[str, ...] = ("lean", *RANKER_SPECS)


def fit_ranker(
    recipe: str,
    faces: Array,
    labels: Array,
    *,
    seed: int,
    max_bytes: int,
    search: SearchStrategy = "native",
) -> FitResult:
    """Fit a model of at most `max_bytes` that scores greyscale `faces` against labels 0 to n-1.

    The model is closed-set: it ranks the enrolled people and does not reject impostors.
    """
    if recipe not in RANKER_SPECS:
        raise UsageError(
            f"recipe {str(recipe)[:40]!r} has no ranker; choose from {', '.join(RANKER_SPECS)}",
            recipe=recipe,
        )
    return fit_ranker_spec(
        RANKER_SPECS[recipe], faces, labels, seed, max_bytes=max_bytes, search=search
    )
