"""From a preference, as a client writes it, to shares that sum to 1."""

import math
import re
from collections.abc import Collection, Sequence
from numbers import Real

from counterpoint.errors import RequestError, quoted

MIN_SHARE = 1e-4


def shares_of(preference: object, names: Collection[str], vector: Sequence[str]) -> dict[str, float]:
    """Check the weights against the objectives on offer, scale them, and drop negligible ones."""

    def refusal(cause: str) -> RequestError:
        return RequestError(f"preference: {cause}. The objectives are: {', '.join(names)}.", "preference")

    if isinstance(preference, list | tuple):
        if len(preference) != len(vector):
            raise refusal(f"a list needs {len(vector)} weights, for {', '.join(vector)}, but has {len(preference)}")
        preference = dict(zip(vector, preference, strict=True))
    if not isinstance(preference, dict):
        raise refusal('expected an object such as {"helpful": 0.7, "humor": 0.3}, or a list of weights')

    weights = {}
    for name, weight in preference.items():
        if name not in names:
            raise refusal(f"unknown objective {quoted(name)}")
        if isinstance(weight, bool) or not isinstance(weight, Real):
            raise refusal(f"the weight of {quoted(name)} is not a number")
        try:
            weights[name] = float(weight)
        except OverflowError:
            weights[name] = math.inf
        if not 0 <= weights[name] < math.inf:
            raise refusal(f"the weight of {quoted(name)} must be finite and not negative")
    if not any(weights.values()):
        raise refusal("at least one weight must be above zero")
    shares = _scale(weights)
    least = min(MIN_SHARE, max(shares.values()))
    return _scale({name: share for name, share in shares.items() if share >= least})


def _scale(weights: dict[str, float]) -> dict[str, float]:
    # A power of two brings the sum into range and rounds nothing.
    exponent = math.frexp(max(weights.values()))[1]
    scaled = {name: math.ldexp(weight, -exponent) for name, weight in weights.items()}
    total = math.fsum(scaled.values())
    return {name: weight / total for name, weight in scaled.items()}


def parse_weights(text: str) -> dict[str, float]:
    """Read `helpful=0.7,humor=0.3`."""
    weights = {}
    for item in re.split(r"[,\s]+", re.sub(r" ?= ?", "=", " ".join(text.split())).strip(", ")):
        name, _, number = item.partition("=")
        if name in weights:
            raise RequestError(f"{quoted(name)} has two weights.", "preference")
        try:
            weights[name] = float(number)
        except ValueError:
            message = f"Cannot read {quoted(item)}: write weights as helpful=0.7,humor=0.3."
            raise RequestError(message, "preference") from None
    return weights
