"""One step of an ordinary differential equation, with its error and the curve within it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import axgraph as ng
from axgraph.solvers.states import Packing

Field = Callable[[ng.Op, ng.Op], ng.Op]


class Step(NamedTuple):
    """The new state, the slope there, and an estimate of its error.

    A share s of the way from y₀, the state is y₀ + s·(y − y₀ + r·(a + s·(b + r·c))), where r is
    1 − s and a, b and c are the `bends`.
    """

    y: ng.Op
    slope: ng.Op
    error: ng.Op
    bends: tuple[ng.Op, ...]


def _combined(weights: Sequence[float], stages: Sequence[ng.Op]) -> ng.Op:
    terms = [weight * stage for weight, stage in zip(weights, stages, strict=True) if weight]
    return sum(terms[1:], terms[0])


_DOPRI_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DOPRI_TIMES = 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1
_DOPRI_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40
_DOPRI_BEND = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


def dormand_prince(f: Field, t: ng.Op, y: ng.Op, slope: ng.Op, h: ng.Op, state: Packing) -> Step:
    """Explicit, of order 5. Its last stage is the next step's first."""
    slopes = [slope]
    for share, weights in zip(_DOPRI_TIMES, _DOPRI_STAGES, strict=True):
        new = y + h * _combined(weights, slopes)
        slopes.append(f(t + share * h, new))
    first = h * slope - (new - y)
    bends = first, new - y - h * slopes[-1] - first, h * _combined(_DOPRI_BEND, slopes)
    return Step(new, slopes[-1], h * _combined(_DOPRI_ERROR, slopes), bends)


_RODAS_DIAGONAL = 0.25
_RODAS_TIMES = 0.386, 0.21, 0.63, 1, 1
_RODAS_DRIFTS = 0.25, -0.1043, 0.1035, -0.0362, 0, 0
_RODAS_FIFTH = 1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895
_RODAS_STAGES = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _RODAS_FIFTH,
    (*_RODAS_FIFTH, 1),
)
_RODAS_COUPLINGS = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (
        8.083246795921522,
        -7.981132988064893,
        -31.52159432874371,
        16.31930543123136,
        -6.058818238834054,
    ),
)
_RODAS_BENDS = (
    (
        10.12623508344586,
        -7.487995877610167,
        -34.80091861555747,
        -7.992771707568823,
        1.025137723295662,
    ),
    (
        -0.6762803392801253,
        6.087714651680015,
        16.43084320892478,
        24.76722511418386,
        -6.594389125716872,
    ),
)


def rodas(f: Field, t: ng.Op, y: ng.Op, slope: ng.Op, h: ng.Op, state: Packing) -> Step:
    """Hairer and Wanner's Rosenbrock method: L-stable, of order 4, and with no iteration."""
    time, place = 1 * t, 1 * y
    value = f(time, place)
    drift, slopes = ng.jvp(value, {time: 1}), ng.jacobian(value, place, state.batch)
    rows, columns = slopes.axes[slopes.axes.index(state.line)], slopes.axes[-1]
    matrix = ng.eye(rows, columns) / (_RODAS_DIAGONAL * h) - slopes
    inverse = ng.linalg.inv(matrix, (rows, columns), check=False)

    def stage(right: ng.Op, drifting: float) -> ng.Op:
        right = right + drifting * h * drift if drifting else right
        return ng.rename(state.total(inverse * right), {columns: rows})

    stages = [stage(slope, _RODAS_DRIFTS[0])]
    for share, weights, couplings, drifting in zip(
        _RODAS_TIMES, _RODAS_STAGES, _RODAS_COUPLINGS, _RODAS_DRIFTS[1:], strict=True
    ):
        new = y + _combined(weights, stages)
        stages.append(stage(f(t + share * h, new) + _combined(couplings, stages) / h, drifting))
    new = new + stages[-1]
    bends = (*(_combined(weights, stages[:-1]) for weights in _RODAS_BENDS), ng.zeros_like(y))
    return Step(new, f(t + h, new), stages[-1], bends)


class Method(NamedTuple):
    """The estimate of a step's error grows as its length to the power `error_order`."""

    step: Callable[..., Step]
    error_order: int
    most_growth: float


METHODS = {"dopri5": Method(dormand_prince, 5, 10), "stiff": Method(rodas, 4, 6)}
