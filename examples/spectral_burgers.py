"""Solve Burgers' equation with Fourier transforms, and recover its viscosity from one snapshot.

The snapshot comes from the exact solution of Cole and Hopf. The gradient goes through the solver.
"""

import numpy as np
from matplotlib.figure import Figure

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.optimizers import minimize
from axgraph.training import NgraphArgparser

VISCOSITY, DURATION = 0.2, 1.0


def exact(x, t):
    height = np.exp(-VISCOSITY * t)
    return 2 * VISCOSITY * height * np.sin(x) / (1.1 + height * np.cos(x))


def solve(u, viscosity, axis, steps):
    """∂u/∂t + u·∂u/∂x = viscosity·∂²u/∂x² on a circle, by Strang splitting."""
    dt = DURATION / steps
    k = ng.cast(ng.arange(ng.fft.rfft(u, axis, complex=True).axes[0]), u.dtype)
    decay = ng.exp(-viscosity * k**2 * dt / 2)

    def filtered(u, factor):
        return ng.fft.irfft(factor * ng.fft.rfft(u, axis, complex=True), axis, axis)

    def drift(u):
        return filtered(u * u / 2, -1j * k)

    def step(u, _):
        u = filtered(u, decay)
        return filtered(u + dt * drift(u + dt / 2 * drift(u)), decay), None

    return ng.scan(step, u, None, ng.make_axis(steps))[0]


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 200})
    parser.add_argument("--points", type=int, default=128, help="of the grid")
    parser.add_argument("--plot", default="burgers.png", help="picture to write")
    args = parser.parse_args(argv)

    grid = np.linspace(0, 2 * np.pi, args.points, endpoint=False)
    x = ng.make_axis(args.points, "x")
    first, last = (ng.constant(exact(grid, t), x, np.float64) for t in (0, DURATION))
    log_viscosity = ng.variable((), np.float64, name="log_viscosity")
    solution = solve(first, ng.exp(log_viscosity), x, args.num_iterations)

    with ngt.make_transformer() as transformer:
        solved = transformer.computation(solution)
        guess = solved()
        result = minimize(transformer, ng.sum(ng.square(solution - last)), {})
        fitted, viscosity = solved(), np.exp(result.x[0])

    figure = Figure(layout="constrained")
    plot = figure.add_subplot(xlabel="x", ylabel="u")
    plot.plot(grid, exact(grid, 0), ":", label="start")
    plot.plot(grid, guess, label="with viscosity 1")
    plot.plot(grid, fitted, label="with the fitted viscosity")
    plot.plot(grid[::4], exact(grid[::4], DURATION), "k.", label="snapshot")
    plot.legend()
    figure.savefig(args.plot)

    print(f"viscosity {viscosity:.5f} after {result.nfev} solves; it is {VISCOSITY}")
    if abs(viscosity / VISCOSITY - 1) > 1e-3:
        raise SystemExit("error: the viscosity was not recovered")


if __name__ == "__main__":
    main()
