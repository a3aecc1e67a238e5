"""The result types of model fitting."""

from dataclasses import dataclass, field

from edgeface.common.arrays import Array
from edgeface.model.pipeline import ScoringModel


@dataclass(frozen=True)
class DualSolution:
    """Single-machine SVM dual problems and their solution, for measuring the optimality gap."""

    kernels: Array  # (problems, size, size)
    signs: Array  # (problems, 1, size)
    cost: float
    weights: Array  # Lagrange multipliers times signs


@dataclass(frozen=True)
class FitResult:
    """A fitted model, with its summary and search histories."""

    model: ScoringModel
    summary: str  # one line: features, head, hyperparameters, size
    # The best fitness per generation, by search name.
    search_histories: dict[str, list[float]] = field(default_factory=dict)
    dual_solution: DualSolution | None = None  # only set by the SFLA solver
