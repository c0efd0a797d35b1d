"""Sample a regression's posterior by Hamiltonian Monte Carlo, with the chains as one more axis.

The density is written for one chain. The posterior is Gaussian, so the samples can be checked.
"""

import numpy as np
from matplotlib.figure import Figure

import axgraph as ng
import axgraph.transformers as ngt
from axgraph.training import NgraphArgparser


def transition(energy, position, chains, step_size, steps):
    """An op that moves the stored `chains`, and whether each accepted its proposal.

    `energy` is a function of the op `position`. `chains` has its axes, and one more.
    """
    pair = energy, ng.deriv(energy, position)

    def leapfrog(state, _):
        q, p, _, slope = state
        p = p - step_size / 2 * slope
        q = q + step_size * p
        height, slope = ng.substitute(pair, {position: q})
        return (q, p - step_size / 2 * slope, height, slope), None

    def total(p, height):
        return height + ng.sum(p * p, over=position.axes) / 2

    start = ng.value_of(chains)
    before = start, ng.random.normal(chains.axes), *ng.substitute(pair, {position: start})
    after, _ = ng.scan(leapfrog, before, None, ng.make_axis(steps))
    gain = total(*before[1:3]) - total(*after[1:3])
    accepted = ng.log(ng.random.uniform(gain.axes)) < gain
    return ng.assign(chains, ng.where(accepted, after[0], start)), accepted


def main(argv=None):
    parser = NgraphArgparser(description=__doc__, default_overrides={"num_iterations": 500})
    parser.add_argument("--chains", type=int, default=64, help="chains to run side by side")
    parser.add_argument("--plot", default="posterior.png", help="picture to write")
    args = parser.parse_args(argv)

    inputs = np.random.normal(size=(40, 2)) @ [[1, 0.8], [0, 0.6]]
    targets = inputs @ [1, -2] + np.random.normal(size=40)
    covariance = np.linalg.inv(inputs.T @ inputs + np.eye(2))
    mean = covariance @ inputs.T @ targets

    row, feature, chain = ng.make_axes({"row": 40, "feature": 2, "chain": args.chains})
    w = ng.placeholder(feature)
    residuals = ng.dot(ng.constant(inputs, [row, feature]), w) - ng.constant(targets, row)
    energy = (ng.sum(residuals**2) + ng.sum(w**2)) / 2

    chains = ng.persistent_tensor([chain, feature], name="chains")
    move, accepted = transition(energy, w, chains, ng.random.uniform((), 0.05, 0.15), 8)
    with ngt.make_transformer() as transformer:
        step = transformer.computation([chains, ng.mean(accepted), move])
        draws = [step()[:2] for _ in range(50 + args.num_iterations)][50:]
    samples = np.concatenate([positions for positions, _ in draws])

    figure = Figure(layout="constrained")
    plot = figure.add_subplot(xlabel="first weight", ylabel="second weight")
    plot.hexbin(*samples.T, gridsize=40, cmap="Blues")
    angles = np.linspace(0, 2 * np.pi, 100)
    ring = 2 * np.linalg.cholesky(covariance) @ [np.cos(angles), np.sin(angles)]
    plot.plot(*(mean[:, None] + ring), "k", label="two standard deviations, exactly")
    plot.legend()
    figure.savefig(args.plot)

    print(f"accepted {np.mean([share for _, share in draws]):.0%}")
    print("mean", samples.mean(0).round(3), "exactly", mean.round(3))
    white = np.linalg.solve(np.linalg.cholesky(covariance), (samples - mean).T)
    if max(np.abs(white.mean(1)).max(), np.abs(np.cov(white) - np.eye(2)).max()) > 0.15:
        raise SystemExit("error: the samples do not follow the posterior")


if __name__ == "__main__":
    main()
