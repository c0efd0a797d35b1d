"""Fit a drug's absorption and clearance to an xarray data set, with standard errors.

The data are simulated, from SciPy's solver: each subject has a dose and sampling times of its own.
"""

import numpy as np
import xarray
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import axgraph as ng
import axgraph.transformers as ngt
from axgraph import solvers
from axgraph.optimizers import least_squares
from axgraph.training import NgraphArgparser

TRUTH = {"absorption": 1.2, "capacity": 2.0, "saturation": 4.0}
NOISE = 0.1


def change(state, absorption, capacity, saturation):
    """The gut empties into the blood, which is cleared at a rate that saturates."""
    gut, blood = state
    return -absorption * gut, absorption * gut - capacity * blood / (saturation + blood)


def simulated(subjects, samples=10):
    doses = np.random.uniform(4, 20, subjects)
    hours = np.sort(np.random.uniform(0, 12, (subjects, samples)))
    hours[:, 0] = 0

    def levels(dose, times):
        options = {"t_eval": times, "rtol": 1e-9, "atol": 1e-9}
        return solve_ivp(lambda _, y: change(y, **TRUTH), (0, 12), [dose, 0], **options).y[1]

    seen = np.random.normal(list(map(levels, doses, hours)), NOISE)
    table = ("subject", "visit")
    return xarray.Dataset(
        {"dose": ("subject", doses), "hour": (table, hours), "level": (table, seen)}
    )


def main(argv=None):
    parser = NgraphArgparser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=64)
    parser.add_argument("--plot", default="ode_fit.png", help="picture to write")
    args = parser.parse_args(argv)
    data = simulated(args.subjects)

    with ng.default_dtype(np.float64):
        dose, hour, level = (ng.constant(data[name]) for name in ("dose", "hour", "level"))
        logs = [ng.variable((), name=name) for name in TRUTH]
        rates = [ng.exp(x) for x in logs]
        _, blood = solvers.odeint(lambda _, y: change(y, *rates), (dose, 0), hour, batch="subject")

    with ngt.make_transformer() as transformer:
        fit = least_squares(transformer, blood - level)
        fitted = transformer.computation(blood, labelled=True)()

    variance = 2 * fit.cost / (fit.fun.size - fit.x.size)
    errors = np.sqrt(np.diag(variance * np.linalg.inv(fit.jac.T @ fit.jac)))  # of the logarithms
    for (name, true), value, error in zip(TRUTH.items(), np.exp(fit.x), errors, strict=True):
        print(f"{name} {value:.3f} ± {value * error:.3f}; it is {true}")

    figure = Figure(layout="constrained")
    plot = figure.add_subplot(xlabel="hours", ylabel="level in the blood")
    for k in range(min(args.subjects, 6)):
        own = data.isel(subject=k)
        (line,) = plot.plot(own.hour, fitted.isel(subject=k))
        plot.plot(own.hour, own.level, ".", color=line.get_color())
    figure.savefig(args.plot)

    if np.any(abs(fit.x - np.log(list(TRUTH.values()))) > 4 * errors) or variance > 2 * NOISE**2:
        raise SystemExit("error: the rates were not recovered")


if __name__ == "__main__":
    main()
