"""Special functions as polynomials and scalar functions of the IR, so every back end has them.

Each works on all elements alike, and selects among its branches, so that it runs on whole vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import zip_longest
from typing import Any

from axgraph.ir import build
from axgraph.ir.nodes import Node
from axgraph.lowering import coefficients

_BERNOULLI = [Fraction(*pair) for pair in [(1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66)]]
_BERNOULLI += [Fraction(-691, 2730), Fraction(7, 6), Fraction(-3617, 510)]  # B₂, B₄, …
_DIGAMMA_ROOT = Fraction("1.461632144968362341262659542325721328468")


def _operator(function: str, is_reflected: bool = False) -> Callable[..., _Tensor]:
    return lambda *operands: _apply(function, *operands[:: -1 if is_reflected else 1])


class _Tensor:
    """A node with operators. What they make has the `origin`."""

    def __init__(self, node: Node, origin: Any) -> None:
        self.node, self.dtype, self.origin = node, node.dtype, origin

    __add__, __radd__ = _operator("add"), _operator("add")
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__, __and__ = _operator("less"), _operator("greater"), _operator("and")
    __neg__, __abs__ = _operator("negative"), _operator("absolute")

    def full(self, number: Any) -> _Tensor:
        if isinstance(number, _Tensor):
            return number
        return _Tensor(build.full(number, self.node.shape, self.dtype, self.origin), self.origin)

    def bits_as(self, kind: str) -> _Tensor:
        return _Tensor(
            build.bitcast(self.node, f"{kind}{self.dtype.itemsize}", self.origin), self.origin
        )

    def where(self, condition: _Tensor, chosen: Any) -> _Tensor:
        """This tensor, but `chosen` where the condition holds."""
        return _apply("where", condition, chosen, self)

    def signed_as(self, x: _Tensor) -> _Tensor:
        """Negated where `x` has its sign bit set."""
        return self.where(x.bits_as("i") < 0, -self)

    def polynomial(self, terms: Sequence[Any] | dict[int, Any]) -> _Tensor:
        *rest, last = terms[self.dtype.itemsize] if isinstance(terms, dict) else terms
        for term in reversed(rest):
            last = _apply("multiply_add", self, last, term)
        return last


def _apply(function: str, *operands: Any) -> _Tensor:
    origin = next(x.origin for x in operands if isinstance(x, _Tensor))
    made = build.apply(function, *(getattr(x, "node", x) for x in operands), origin=origin)
    return _Tensor(made, origin)


def _tan(x: _Tensor) -> _Tensor:
    return _apply("sin", x) / _apply("cos", x)


def _arctan2(y: _Tensor, x: _Tensor) -> _Tensor:
    """The angle in the first octant, which is then mirrored."""
    is_steep = abs(y) > abs(x)
    small, large = abs(y).where(is_steep, abs(x)), abs(x).where(is_steep, abs(y))
    t = (small / large).where(_apply("equal", small, large), _apply("sign", small))
    is_far = t > 0.5
    t = t.where(is_far, (t - 1) / (t + 1))
    angle = t + t * (t * t * (t * t).polynomial(coefficients.ARCTAN))
    angle = angle.where(is_far, angle + math.pi / 4)
    angle = angle.where(is_steep, math.pi / 2 - angle)
    return angle.where(x.bits_as("i") < 0, math.pi - angle).signed_as(y)


def _other_side(x: _Tensor) -> _Tensor:
    return _apply("sqrt", (1 - x) * (1 + x))


def _half_exp(x: _Tensor, usual: _Tensor) -> _Tensor:
    """`usual`, until exp(x) / 2 is as good. That overflows later than exp(x) does."""
    root = _apply("exp", x * 0.5)
    return usual.where(x > 80, root * 0.5 * root)


def _sinh(x: _Tensor) -> _Tensor:
    grown = _apply("expm1", abs(x))
    return _half_exp(abs(x), (grown + grown / (grown + 1)) * 0.5).signed_as(x)


def _cosh(x: _Tensor) -> _Tensor:
    grown = _apply("exp", abs(x))
    return _half_exp(abs(x), grown * 0.5 + 0.5 / grown)


def _arctanh(x: _Tensor) -> _Tensor:
    return (_apply("log1p", abs(x) * 2 / (1 - abs(x))) * 0.5).signed_as(x)


def _gaussian(x: _Tensor, factor: float) -> _Tensor:
    """exp(−factor x²), for x ≥ 0. The square of x's upper half is exact."""
    x = _apply("minimum", x, 40)
    upper = (x.bits_as("i") & -(2 ** (12 if x.dtype.itemsize == 4 else 27))).bits_as("f")
    rest = _apply("expm1", (x - upper) * (x + upper) * -factor)
    main = _apply("exp", upper * upper * -factor)
    return main + main * rest


def _erfcx(x: _Tensor) -> _Tensor:
    """exp(x²) erfc(x), for x ≥ 0."""
    bounded = _apply("minimum", x, 1e20)
    return ((bounded - 4) / (bounded + 4)).polynomial(coefficients.ERFCX) / (x + 0.5)


def _erfc(x: _Tensor) -> _Tensor:
    tail = _gaussian(abs(x), 1) * _erfcx(abs(x))
    return tail.where(x < 0, 2 - tail)


def _ndtr(x: _Tensor) -> _Tensor:
    """The normal distribution function, to a rounding of 1. Its derivative shares the `exp`."""
    t = 3.5 / (abs(x) + 3.5)
    tail = _apply("exp", x * x * -0.5) * t * (t - 1).polynomial(coefficients.NORMAL_TAIL)
    return (1 - tail).where(x < 0, tail)


def _log_ndtr(x: _Tensor) -> _Tensor:
    scaled = _erfcx(abs(x) * math.sqrt(0.5)) * 0.5
    above = _apply("log1p", -(_gaussian(abs(x), 0.5) * scaled))
    return above.where(x < 0, _apply("log", scaled) - x * 0.5 * x)


def _erfinv(x: _Tensor) -> _Tensor:
    w = -_apply("log", (1 - x) * (1 + x))
    is_tail, root = w > 6, _apply("sqrt", _apply("maximum", w, 1))
    pieces = (
        piece[x.dtype.itemsize] for piece in (coefficients.ERFINV_MIDDLE, coefficients.ERFINV_TAIL)
    )
    terms = [
        x.full(middle).where(is_tail, tail) for middle, tail in zip_longest(*pieces, fillvalue=0)
    ]
    ratio = (w - 3).where(is_tail, 1 / root - 0.3).polynomial(terms)
    return ratio.where(is_tail, ratio * root).where(_apply("equal", abs(x), 1), math.inf) * x


def _steps_and_terms(x: _Tensor) -> tuple[int, list[Fraction]]:
    """The asymptotic series needs no more terms than these, beyond 2 and so many steps."""
    return (4, _BERNOULLI[:3]) if x.dtype.itemsize == 4 else (7, _BERNOULLI)


def _half_turns(x: _Tensor) -> _Tensor:
    """x less the nearest whole number, which is exact."""
    return x - _apply("rint", x)


def _lgamma(x: _Tensor) -> _Tensor:
    """Γ(a) is a product times Γ(2 + r). Below −1/2, Γ(−a) Γ(a) = −π / (a sin πa)."""
    steps, terms = _steps_and_terms(x)
    is_mirrored = x < -0.5
    a = x.where(is_mirrored, -x)
    is_large, whole = a > steps + 2.5, _apply("rint", a)
    r, product = a - whole, x.full(1)
    for k in range(2, steps + 3):
        product = product.where(whole > k, product * (r + k))
    product = abs(product.where(whole < 2, r + 1).where(whole < 1, (r + 1) * r))
    log = _apply("log", product.where(is_large, a))
    near = r * r.polynomial(coefficients.LGAMMA) + log.where(whole < 2, -log)
    series = [float(b / (2 * k * (2 * k - 1))) for k, b in enumerate(terms, 1)]
    rest = (1 / (a * a)).polynomial(series) / a + (math.log(2 * math.pi) - 1) / 2
    value = near.where(is_large, (a - 0.5) * (log - 1) + rest)
    wave = a * abs(_apply("sin", _half_turns(x) * math.pi))
    value = value.where(is_mirrored, _apply("log", math.pi / wave) - value)
    return value.where(_apply("equal", abs(x), math.inf), math.inf)


def _digamma(x: _Tensor) -> _Tensor:
    """Steps of ψ(a + 1) = ψ(a) + 1 / a lead to [1, 2]. Below 0, ψ(x) = ψ(1 − x) − π cot πx."""
    steps, terms = _steps_and_terms(x)
    a = x.where(x < 0, 1 - x)
    whole = _apply("floor", a)
    part, above, below = a - whole, x.full(0), x.full(1)
    for k in range(1, steps + 3):
        above = above.where(whole > k, above * (part + k) + below)
        below = below.where(whole > k, below * (part + k))
    upper = float(x.dtype.type(_DIGAMMA_ROOT - 1))
    from_root = part - upper - float(_DIGAMMA_ROOT - 1 - Fraction(upper))
    near = from_root * (part - 0.5).polynomial(coefficients.DIGAMMA) / (part + 1)
    near = near + above.where(whole < 1, -1) / below.where(whole < 1, a)
    inverse = 1 / a
    series = (inverse * inverse).polynomial([float(b / (2 * k)) for k, b in enumerate(terms, 1)])
    value = near.where(whole > steps + 2, _apply("log", a) - (series * inverse + 0.5) * inverse)
    turns = _half_turns(x)
    cosine = _apply("sin", (0.5 - abs(turns)) * math.pi)
    mirrored = value - cosine * math.pi / _apply("sin", turns * math.pi)
    return value.where(x < 0, mirrored.where(_apply("equal", turns, 0), math.nan))


EXPANSIONS: dict[str, Callable[..., _Tensor]] = {
    "tan": _tan,
    "arctan": lambda x: _arctan2(x, x.full(1)),
    "arctan2": _arctan2,
    "arcsin": lambda x: _arctan2(x, _other_side(x)),
    "arccos": lambda x: _arctan2(_other_side(x), x),
    "sinh": _sinh,
    "cosh": _cosh,
    "arctanh": _arctanh,
    "erfc": _erfc,
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "lgamma": _lgamma,
    "digamma": _digamma,
}


def expanded(function: str, operands: Sequence[Node], origin: Any) -> Node:
    """The operands are float32 or float64, and have one shape."""
    return EXPANSIONS[function](*(_Tensor(x, origin) for x in operands)).node
