"""The types with which a method's module declares its experiments and plots."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum

from edgeface.common.arrays import Array
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.fitting.ranker import fit_ranker_spec
from edgeface.train.fitting.tuning import SearchStrategy
from edgeface.train.papers.protocols import EvaluationProtocol, make_random_split_protocol
from edgeface.train.recipes import RANKER_SPECS

# A `Fitter` takes (faces, labels, seed). Equal fitters with the same faces and seed run only once.
type Fitter = Callable[[Array, Array, int], FitResult]
IMPROVED_MODEL_MAX_BYTES = 100_000


class ReproductionLevel(Enum):
    """The level that sets the experiment count and seed count of a reproduction."""

    QUICK, STANDARD, FULL = range(3)

    def select_value[Value](self, quick: Value, standard: Value, full: Value) -> Value:
        """Return `quick`, `standard` or `full`, according to this depth."""
        return (quick, standard, full)[self.value]

    @property
    def seed_count(self) -> int:
        """The number of seeds for a main experiment."""
        return self.select_value(1, 10, 10)

    @property
    def sweep_seed_count(self) -> int:
        """The number of seeds for each point of a parameter sweep."""
        return self.select_value(0, 3, 10)


@dataclass(frozen=True)
class Experiment:
    """One row of results: a fitter evaluated under a protocol over `seed_count` seeds."""

    variant: str
    fitter: Fitter
    protocol: EvaluationProtocol
    seed_count: int  # 0 skips the experiment
    published_accuracy: float | None = None
    setting: str = ""  # distinguishes rows with the same variant and protocol
    sweep_point: tuple[str, float | str] | None = None  # (sweep name, parameter value)


@dataclass(frozen=True)
class PlotPanel:
    """A chart with one series per variant.

    It plots the metric `field` along `sweep` or, if `sweep` is None, the history of the search
    named `field`.
    """

    title: str
    field: str
    sweep: str | None = None


@dataclass(frozen=True)
class RecipeFitter:
    """Fits the ranker of `recipe` as `edgeface train` does."""

    recipe: str
    search: SearchStrategy = "native"

    def __call__(self, faces: Array, labels: Array, seed: int) -> FitResult:
        spec = RANKER_SPECS[self.recipe]
        return fit_ranker_spec(
            spec, faces, labels, seed, max_bytes=IMPROVED_MODEL_MAX_BYTES, search=self.search
        )


def generate_ablations(
    recipe: str, protocol: EvaluationProtocol, depth: ReproductionLevel
) -> Iterator[Experiment]:
    """Yield ablations that replace the search of `recipe` with random search or no search.

    With five training images per person the error rate is too low to compare searches, so
    `ReproductionLevel.FULL` also uses three.
    """
    harder_protocol, harder_seed_count = make_random_split_protocol(3), depth.select_value(0, 0, 10)
    yield Experiment("improved", RecipeFitter(recipe), harder_protocol, harder_seed_count)
    for ablation_protocol, seed_count in (
        (protocol, depth.select_value(0, 10, 10)),
        (harder_protocol, harder_seed_count),
    ):
        yield Experiment(
            "improved, no search", RecipeFitter(recipe, "none"), ablation_protocol, seed_count
        )
        yield Experiment(
            "improved, random search", RecipeFitter(recipe, "random"), ablation_protocol, seed_count
        )
