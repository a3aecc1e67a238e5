"""Binomial rates, their confidence intervals and their formatting."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class BinomialRate:
    """`count` occurrences in `total` trials."""

    count: int
    total: int

    @property
    def observed_rate(self) -> float | None:
        """The rate from 0 to 1, or None if `total` is 0."""
        return self.count / self.total if self.total else None

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval. It ignores correlation between one person's photos."""
        if not self.total:
            return 0.0, 1.0
        from scipy.stats import binomtest  # lazy import: slow, and `train` does not need it

        low, high = binomtest(self.count, self.total).proportion_ci(method="wilson")
        return float(low), float(high)

    def __str__(self) -> str:
        if self.observed_rate is None:
            return "no photos"
        rate = format_rate_with_interval(self.observed_rate, self.confidence_interval)
        return f"{self.count:,} of {self.total:,}: {rate}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage: two significant figures below 10%, and no exponent."""
    decimal_count = 1 if not 1e-9 < fraction < 0.1 else 1 - math.floor(math.log10(100 * fraction))
    return f"{100 * fraction:.{decimal_count}f}".rstrip("0").rstrip(".") + "%"


def format_rate_with_interval(fraction: float, interval: tuple[float, float]) -> str:
    """Format `fraction` and its 95% `interval` as percentages."""
    low, high = map(format_percent, interval)
    return f"{format_percent(fraction)} (95% interval {low} to {high})"
