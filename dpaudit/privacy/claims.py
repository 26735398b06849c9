"""Claims of privacy. A claim has one job: to say whether a box contradicts it, and by how much."""

import math
from numbers import Real
from typing import ClassVar, Self, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from dpaudit.errors import UsageError
from dpaudit.privacy import bounds
from dpaudit.privacy.bounds import Numbers


class Claim(Struct, frozen=True, kw_only=True, tag_field="type"):
    """`ideal_arithmetic` limits a claim to real numbers: the low bits of floats are exempt."""

    ideal_arithmetic: bool = False

    measure: ClassVar[str]  # what `bound` and `limit` measure
    symbol: ClassVar[str]

    @property
    def limit(self) -> float:
        """A box contradicts the claim exactly when its `bound` is above this."""
        return getattr(self, self.measure)

    @property
    def point(self) -> tuple[float, float]:
        """An (ε, δ): results bound ε at this δ, and δ at this ε."""
        return 0.0, 0.0

    def bound(self, p_low: Numbers, q_high: Numbers) -> Numbers:
        """The least `limit` that a claim of this kind could have, given the box."""
        raise NotImplementedError

    def composed(self, times: int) -> "Claim":
        """The claim for `times` independent runs on the same data."""
        raise NotImplementedError

    def allowed(self, q: Numbers) -> Numbers:
        """The largest rate on one input that the claim allows an event of rate q on the other."""
        rate = np.clip(q, 1e-15, 1 - 1e-15)
        low, high = rate, np.ones_like(rate)
        for _ in range(45):
            middle = np.sqrt(low * high)
            with np.errstate(divide="ignore", invalid="ignore"):
                bound = np.fmax(self.bound(middle, rate), self.bound(1 - rate, 1 - middle))
            low, high = np.where(bound > self.limit, (low, middle), (middle, high))
        return low

    def implies(self, other: "Claim") -> bool:
        """Whether every mechanism that meets this claim is known to meet the other."""
        if self.ideal_arithmetic and not other.ideal_arithmetic:
            return False
        if self.measure == other.measure != "share":
            return self.limit <= other.limit and self.point[1] <= other.point[1]
        # A δ allows rare outputs that give the input away, and μ and ρ allow unbounded ratios.
        if other.point[1] == 0 and (self.point[1] > 0 or other.measure == "epsilon"):
            return self.point[1] == 0 and self.limit == 0
        if other.measure == "rho":  # Bun and Steinke (2016), Propositions 1.4 and 1.6
            return self.measure != "share" and self.limit**2 / 2 <= other.limit
        # Trade-off curves order claims (Dong, Roth and Su 2022, Proposition 2.5).
        q = np.geomspace(1e-15, 0.5, 400)
        return bool(np.all(self.allowed(q) <= other.allowed(q) * (1 + 1e-9)))

    def with_ideal_arithmetic(self) -> Self:
        return replace(self, ideal_arithmetic=True)

    def __str__(self) -> str:
        return self._numbers() + (" (ideal arithmetic)" if self.ideal_arithmetic else "")

    def _numbers(self) -> str:
        return f"{self.symbol} = {self.limit:.6g}"

    def _require(self, name: str, below: float = math.inf) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not 0 <= float(value) < below:
            ceiling = "finite" if below == math.inf else f"below {below:g}"
            raise UsageError(f"{name} must be a number, at least 0 and {ceiling}, not {value!r}.")
        force_setattr(self, name, float(value))


class _EpsilonClaim(Claim, frozen=True):
    epsilon: float

    measure = "epsilon"
    symbol = "ε"

    def __post_init__(self) -> None:
        self._require("epsilon")

    def bound(self, p_low: Numbers, q_high: Numbers) -> Numbers:
        return bounds.epsilon_lower(p_low, q_high, self.point[1])


class PureDP(_EpsilonClaim, frozen=True, tag="pure"):
    """ε-differential privacy."""

    @property
    def point(self) -> tuple[float, float]:
        return self.epsilon, 0.0

    def composed(self, times: int) -> Claim:
        return replace(self, epsilon=times * self.epsilon)


class ApproxDP(_EpsilonClaim, frozen=True, tag="approximate"):
    """(ε, δ)-differential privacy."""

    delta: float

    def __post_init__(self) -> None:
        self._require("epsilon")
        self._require("delta", below=1)

    @property
    def point(self) -> tuple[float, float]:
        return self.epsilon, self.delta

    def composed(self, times: int) -> Claim:
        # Dwork and Roth (2014), Theorem 3.16.
        if times * self.delta >= 1:
            raise UsageError(
                f"{times} runs at δ = {self.delta:g} compose to δ ≥ 1, which claims nothing. "
                "Compose fewer runs, or lower δ."
            )
        return replace(self, epsilon=times * self.epsilon, delta=times * self.delta)

    def _numbers(self) -> str:
        return f"ε = {self.epsilon:.6g}, δ = {self.delta:.6g}"


class GaussianDP(Claim, frozen=True, tag="gaussian"):
    """μ-Gaussian differential privacy."""

    mu: float

    measure = "mu"
    symbol = "μ"

    def __post_init__(self) -> None:
        self._require("mu")

    def bound(self, p_low: Numbers, q_high: Numbers) -> Numbers:
        return bounds.mu_lower(p_low, q_high)

    def composed(self, times: int) -> Claim:
        # Dong, Roth and Su (2022), Corollary 3.3.
        return replace(self, mu=math.sqrt(times) * self.mu)


class ZCDP(Claim, frozen=True, tag="concentrated"):
    """ρ-zero-concentrated differential privacy."""

    rho: float

    measure = "rho"
    symbol = "ρ"

    def __post_init__(self) -> None:
        self._require("rho")

    def bound(self, p_low: Numbers, q_high: Numbers) -> Numbers:
        return bounds.rho_lower(p_low, q_high)

    def composed(self, times: int) -> Claim:
        # Bun and Steinke (2016), Lemma 1.7.
        return replace(self, rho=times * self.rho)


class PrivacyProfile(Claim, frozen=True, tag="profile"):
    """(ε, δ)-privacy at every point of a curve at once, as an accountant promises it.

    A box is measured as a share of what the curve allows, on the scale of μ: above 1, it
    contradicts at least one point.
    """

    epsilons: tuple[float, ...]
    deltas: tuple[float, ...]

    measure = "share"
    symbol = "share of the allowed leak"

    def __post_init__(self) -> None:
        if not self.epsilons or len(self.epsilons) != len(self.deltas):
            raise UsageError("A privacy profile needs one δ for each ε, and at least one point.")
        points = [ApproxDP(*point) for point in zip(self.epsilons, self.deltas, strict=True)]
        force_setattr(self, "epsilons", tuple(point.epsilon for point in points))
        force_setattr(self, "deltas", tuple(point.delta for point in points))

    @property
    def limit(self) -> float:
        return 1.0

    @property
    def point(self) -> tuple[float, float]:
        """The point nearest to δ = 10⁻⁵, where such curves are usually quoted."""
        nearest = np.argmin(np.abs(np.log(np.maximum(self.deltas, 1e-300) / 1e-5)))
        return self.epsilons[nearest], self.deltas[nearest]

    def allowed(self, q: Numbers) -> Numbers:
        # Dong, Roth and Su (2022), Propositions 2.5 and 2.12.
        rate, deltas = np.asarray(q)[..., None], np.array(self.deltas)
        ratios = np.exp(np.minimum(self.epsilons, 700))
        return (
            np.minimum(ratios * rate + deltas, 1 - (1 - deltas - rate) / ratios).min(-1).clip(0, 1)
        )

    def bound(self, p_low: Numbers, q_high: Numbers) -> Numbers:
        allowed = bounds.mu_lower(self.allowed(q_high), q_high)
        return bounds.mu_lower(p_low, q_high) / np.maximum(allowed, 1e-12)

    def composed(self, times: int) -> Claim:
        raise UsageError(
            "An accountant's claim cannot be composed here. Compose the event instead, with "
            "dp_accounting.SelfComposedDpEvent."
        )

    def _numbers(self) -> str:
        return "a δ(ε) curve through ε = {:.4g}, δ = {:.3g}".format(*self.point)


AnyClaim: TypeAlias = PureDP | ApproxDP | GaussianDP | ZCDP | PrivacyProfile
