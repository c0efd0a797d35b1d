"""Fit a Gaussian process to a labelled series by its marginal likelihood, and predict from it.

The series is drawn from a process with known parameters, which the fit must find again.
"""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.optimizers import minimize
from axgraph.training import NgraphArgparser

TRUTH = {"amplitude": 1.5, "length": 4.0, "noise": 0.3}


def readings(count):
    days = np.sort(np.random.uniform(0, 200, count))
    gaps = (days[:, None] - days) / TRUTH["length"]
    covariance = TRUTH["amplitude"] ** 2 * np.exp(-(gaps**2) / 2)
    covariance += TRUTH["noise"] ** 2 * np.eye(count)
    level = np.linalg.cholesky(covariance) @ np.random.normal(size=count)
    return xr.Dataset({"level": ("day", level)}, {"day": days})


def main(argv=None):
    parser = NgraphArgparser(description=__doc__)
    parser.add_argument("--points", type=int, default=600, help="readings to fit")
    parser.add_argument("--plot", default="gaussian_process.png", help="picture to write")
    args = parser.parse_args(argv)
    data = readings(args.points)

    day, other, when = ng.make_axes({"day": None, "other": None, "when": None})
    t, y, query = (ng.placeholder(axis, np.float64) for axis in (day, day, when))
    logs = {name: ng.variable((), np.float64, name=name) for name in TRUTH}
    amplitude, length, noise = map(ng.exp, logs.values())

    def kernel(a, b):
        a, b = ng.outer(a, b)
        return amplitude**2 * ng.exp(-0.5 * ng.square((a - b) / length))

    covariance = kernel(t, ng.rename(t, {day: other})) + noise**2 * ng.eye(day, other)
    root = ng.linalg.cholesky(covariance, (day, other))
    white = ng.linalg.solve_triangular(root, y, (day, other))
    loss = ng.sum(white**2) / 2 + ng.sum(ng.log(ng.diagonal(root, (day, other))))

    reach = ng.linalg.solve_triangular(root, kernel(t, query), (day, other))
    posterior = ng.dot(reach, white), ng.sqrt(amplitude**2 - ng.sum(reach**2, over=other))

    with ngt.make_transformer() as transformer:
        minimize(transformer, loss, {t: data.day, y: data.level}, bounds=[(-4, 4)] * 3)
        found = {name: np.exp(transformer.get_value(log)) for name, log in logs.items()}
        grid = xr.Dataset(coords={"when": np.linspace(-10, 210, 500)}).when
        predict = transformer.computation(posterior, t, y, query, labelled=True)
        mean, spread = predict(data.day, data.level, grid)

    figure = Figure((9, 3), layout="constrained")
    plot = figure.add_subplot(xlabel="day", ylabel="level")
    plot.fill_between(mean.when, mean - 2 * spread, mean + 2 * spread, alpha=0.3)
    plot.plot(mean.when, mean, data.day, data.level, "k.", markersize=2)
    figure.savefig(args.plot)

    for name, value in found.items():
        print(f"{name:10}{value:.2f}, drawn with {TRUTH[name]}")
    if any(abs(np.log(found[name] / TRUTH[name])) > 0.5 for name in TRUTH):
        raise SystemExit("error: the fit is far from the truth")


if __name__ == "__main__":
    main()
