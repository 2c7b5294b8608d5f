"""Rates, their 95% intervals, and the exact tests that compare them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from tellapart.utils.text import format_count

Z_95 = 1.96
SIGNIFICANCE_LEVEL = 0.05
UNDEFINED = "n/a"


def format_percent(fraction: float) -> str:
    """Format `fraction` with one decimal, keeping 0.0% and 100.0% for exactly 0 and 1."""
    if 0 < fraction < 1:
        fraction = min(max(fraction, 0.001), 0.999)
    return f"{fraction:.1%}"


class Estimate(NamedTuple):
    """A fraction and the limits of its 95% interval."""

    value: float
    low: float
    high: float

    def format_interval(self) -> str:
        return f"{format_percent(self.low)} to {format_percent(self.high)}"

    def describe(self) -> str:
        """Return a phrase such as "90.0% (95% interval 59.6% to 98.2%)"."""
        return f"{format_percent(self.value)} (95% interval {self.format_interval()})"


@dataclass(frozen=True)
class Rate:
    """A binomial proportion: `count` of `total` images. It is undefined if `total` is 0."""

    count: int
    total: int

    @classmethod
    def from_fraction(cls, fraction: float, total: int) -> Self:
        return cls(round(fraction * total), total)

    @property
    def estimate(self) -> Estimate:
        """The proportion with its Wilson interval. `total` must be positive."""
        return Estimate(self.count / self.total, *compute_wilson_interval(self.count, self.total))

    def describe(self, noun: str) -> str:
        """Return a phrase such as "90.0% of 10 photos (95% interval 59.6% to 98.2%; 9/10)"."""
        if not self.total:
            return f"{UNDEFINED} ({format_count(0, noun)})"
        estimate = self.estimate
        return (
            f"{format_percent(estimate.value)} of {format_count(self.total, noun)} "
            f"(95% interval {estimate.format_interval()}; {self.count:,}/{self.total:,})"
        )


@dataclass(frozen=True)
class ClassRates:
    """The counts behind one class's scores."""

    precision: Rate
    recall: Rate

    @property
    def f1(self) -> Estimate:
        """F1 with its 95% interval, for a class that has images.

        F1 is 2J / (1 + J), where the Jaccard index J = TP / (TP + FP + FN) is a binomial
        proportion, so J's Wilson interval maps to an interval for F1.
        """
        true_positives = self.recall.count
        jaccard = Rate(true_positives, self.precision.total + self.recall.total - true_positives)
        return Estimate(*(2 * value / (1 + value) for value in jaccard.estimate))


def compute_wilson_interval(successes: float, total: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval of `successes` in `total` trials."""
    z_squared = Z_95**2
    center = successes + z_squared / 2
    spread = Z_95 * math.sqrt(successes * (total - successes) / total + z_squared / 4)
    # The limits at 0 and `total` successes are exact, which rounding errors would hide.
    low = (center - spread) / (total + z_squared) if successes else 0.0
    high = (center + spread) / (total + z_squared) if successes < total else 1.0
    return low, high


def get_max_variance(rate: Rate) -> float:
    """Return the largest Bernoulli variance p * (1 - p) for p in the interval of `rate`."""
    estimate = rate.estimate
    probability = min(max(0.5, estimate.low), estimate.high)
    return probability * (1 - probability)


def _compute_log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def compute_binomial_cdf(count: int, total: int, probability: float) -> float:
    """Return P(X <= count) for X ~ Binomial(total, probability), with 0 < probability < 1."""
    log_success = math.log(probability)
    log_failure = math.log1p(-probability)
    terms = (
        math.exp(_compute_log_binomial(total, k) + k * log_success + (total - k) * log_failure)
        for k in range(min(count, total) + 1)
    )
    return min(math.fsum(terms), 1.0)


def compute_fisher_p_value(subset: Rate, population: Rate) -> float:
    """Return the probability that a random subset of that size has `subset.count` or more.

    This hypergeometric tail is the p-value of Fisher's one-sided exact test.
    """
    log_subset_count = _compute_log_binomial(population.total, subset.total)
    return sum(
        math.exp(
            _compute_log_binomial(population.count, count)
            + _compute_log_binomial(population.total - population.count, subset.total - count)
            - log_subset_count
        )
        for count in range(subset.count, min(subset.total, population.count) + 1)
    )


def find_discoveries(p_values: Mapping[str, float], test_count: int) -> list[str]:
    """Return the keys that pass the Benjamini-Hochberg procedure, by ascending p-value.

    `test_count` includes the tests that `p_values` omits because they cannot be significant.
    """
    ranked_keys = sorted(p_values, key=p_values.__getitem__)
    discovery_count = 0
    for rank, key in enumerate(ranked_keys, start=1):
        if p_values[key] <= SIGNIFICANCE_LEVEL * rank / test_count:
            discovery_count = rank
    return ranked_keys[:discovery_count]
