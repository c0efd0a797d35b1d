"""Scientific workloads beside jitted JAX and PyTorch, in one run, with results that must agree."""

import argparse
import functools
import statistics
import sys

import jax
import jax.numpy as jnp
import numpy as np
import torch
from contenders import RANDOM, compiled, fed, normal, peers
from solving import WORKLOADS as SOLVING
from timing import interleaved

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import GradientDescentMomentum

F = torch.nn.functional


def gaussian_process(n=1000, d=3):
    arrays = RANDOM.random((n, d)) * 10, RANDOM.normal(size=n), np.zeros(3)
    x, y, logs = fed(arrays, "i d", "i", "parameter")
    (i, _), j = x.axes, ng.make_axis(n, "j")
    squares = ng.sum(ng.square(x - ng.rename(x, {i: j})), over="d")
    covariance = ng.exp(logs[0] - squares * ng.exp(logs[1])) + ng.exp(logs[2]) * ng.eye(i, j)
    root = ng.linalg.cholesky(covariance, (i, j))
    white = ng.linalg.solve_triangular(root, y, (i, j))
    loss = ng.sum(white**2) / 2 + ng.sum(ng.log(ng.diagonal(root, (i, j))))

    def likelihood(logs, x, y, m, solve):
        squares = ((x[:, None] - x) ** 2).sum(-1)
        root = m.linalg.cholesky(
            m.exp(logs[0] - squares * m.exp(logs[1])) + m.exp(logs[2]) * m.eye(n, dtype=y.dtype)
        )
        return (solve(root, y[:, None]) ** 2).sum() / 2 + m.log(root.diagonal()).sum()

    def in_jax(x, y, logs):
        return jax.value_and_grad(likelihood)(
            logs, x, y, jnp, functools.partial(jax.scipy.linalg.solve_triangular, lower=True)
        )

    def in_torch(x, y, logs):
        return torch.func.grad_and_value(likelihood)(
            logs, x, y, torch, functools.partial(torch.linalg.solve_triangular, upper=False)
        )[::-1]

    return (
        arrays,
        compiled([loss, ng.deriv(loss, logs)], x, y, logs),
        peers(arrays, in_jax, in_torch),
    )


def small_matrices(name, n, count=100_000):
    a = normal(count, n, n)
    arrays = [a @ a.mT + n * np.eye(n, dtype=np.float32), normal(count, n, 1)][
        : 1 + (name == "solve")
    ]
    ops = fed(arrays, *["B i j", "B i k"][: len(arrays)])
    ours = compiled(getattr(ng.linalg, name)(*ops, ("i", "j")), *ops)
    return (
        arrays,
        ours,
        peers(arrays, getattr(jnp.linalg, name), getattr(torch.linalg, name), False),
    )


def norms_of(arrays, ops, scores, jax_scores, torch_scores):
    """The arrays are the inputs, the labels and the weights."""
    loss = ng.cross_entropy(scores, ops[1], "Y")
    ours = ng.sqrt(sum(ng.sum(g * g, out_axes="N") for g in ng.deriv(loss, ops[2:], keep="N")))

    def in_jax(x, y, *weights):
        one = jax.grad(lambda w, x, y: -jax.nn.log_softmax(jax_scores(x, *w))[y])
        return jnp.sqrt(
            sum(
                (g**2).reshape(len(x), -1).sum(1)
                for g in jax.vmap(one, (None, 0, 0))(weights, x, y)
            )
        )

    def in_torch(x, y, *weights):
        one = torch.func.grad(lambda w, x, y: F.cross_entropy(torch_scores(x, *w), y))
        return sum(
            (g**2).flatten(1).sum(1) for g in torch.vmap(one, (None, 0, 0))(weights, x, y)
        ).sqrt()

    return arrays, compiled(ours, *ops), peers(arrays, in_jax, in_torch)


def dense_norms(n=128, f=784, h=256):
    arrays = (
        normal(n, f),
        RANDOM.integers(0, 10, n),
        normal(f, h) / 28,
        normal(h),
        normal(h, 10) / 16,
    )
    x, _, w, b, v = ops = fed(arrays, "N F", "N", "F H", "H", "H Y")

    def scores(m, x, w, b, v):
        return m.tanh(x @ w + b) @ v

    return norms_of(
        arrays,
        ops,
        ng.dot(ng.tanh(ng.dot(x, w) + b), v),
        *(functools.partial(scores, m) for m in (jnp, torch)),
    )


def convolution_norms(n=64, side=28):
    last = ((side - 2) - 3) // 2 + 1
    weights = normal(16, 1, 3, 3) / 3, normal(32, 16, 3, 3) / 12, normal(32, last, last, 10) / 70
    arrays = normal(n, 1, side, side), RANDOM.integers(0, 10, n), *weights
    x, _, a, b, v = ops = fed(arrays, "N C H W", "N", "K C R S", "L K R S", "L H W Y")
    window = {"H": "R", "W": "S"}
    ours = ng.dot(ng.relu(ng.conv(ng.relu(ng.conv(x, a, window)), b, window, stride=2)), v)

    def in_jax(x, a, b, v):
        h = jax.nn.relu(jax.lax.conv(x[None], a, (1, 1), "VALID"))
        return jax.nn.relu(jax.lax.conv(h, b, (2, 2), "VALID")).reshape(-1) @ v.reshape(-1, 10)

    def in_torch(x, a, b, v):
        return F.conv2d(F.conv2d(x[None], a).relu(), b, stride=2).relu().flatten() @ v.flatten(0, 2)

    return norms_of(arrays, ops, ours, in_jax, in_torch)


def ensemble(members=64, n=64, f=16, h=64):
    """The result is each member's loss before the step."""
    arrays = normal(n, f), normal(n, 1)
    x, y = fed(arrays, "N F", "N Y")
    with nn.independent(ng.make_axis(members, "M")):
        hidden = [nn.Affine(nout=h, activation=ng.tanh) for _ in range(2)]
        model = nn.Sequential([*hidden, nn.Affine(axes=y.axes[1])])
        loss = ng.sum(ng.square(model(x) - y))
        step = compiled([ng.mean(loss, over="N"), GradientDescentMomentum(0.01)(loss)], x, y)
    starts = [step.transformer.get_value(w) for w in model.variables.values()]

    def loss_of(weights, x, y, m):
        for k in (0, 2, 4):
            x = x @ weights[k].T + weights[k + 1]
            x = m.tanh(x) if k < 4 else x
        return ((x - y) ** 2).mean()

    def in_jax(x, y, *weights):
        losses, slopes = jax.vmap(jax.value_and_grad(lambda w: loss_of(w, x, y, jnp)))(weights)
        return losses, [w - 0.01 * g for w, g in zip(weights, slopes, strict=True)]

    def in_torch(x, y, *weights):
        slopes, losses = torch.vmap(torch.func.grad_and_value(lambda w: loss_of(w, x, y, torch)))(
            weights
        )
        return losses, [w - 0.01 * g for w, g in zip(weights, slopes, strict=True)]

    theirs = peers([*arrays, *starts], in_jax, in_torch)
    return (
        arrays,
        lambda *args: step(*args)[0],
        {name: lambda run=run: run()[0] for name, run in theirs.items()},
    )


def hmc(chains=64, n=1000, f=20, steps=10, size=0.02):
    """The momenta and the uniform draws are given, so that all take the same transition."""
    signs = np.sign(normal(n, 1))
    arrays = (
        normal(n, f) * signs,
        normal(chains, f) / 10,
        normal(chains, f),
        np.log(RANDOM.random(chains, np.float32)),
    )
    x, start, momentum, chance = ops = fed(arrays, "row F", "chain F", "chain F", "chain")

    def transition(both, loop, total, where, start, momentum, chance):
        def leapfrog(q, p, _, slope):
            p = p - size / 2 * slope
            height, slope = both(q := q + size * p)
            return q, p - size / 2 * slope, height, slope

        before = start, momentum, *both(start)
        q, p, height, _ = loop(leapfrog, before)
        return where(
            chance < before[2] + total(momentum**2) / 2 - height - total(p**2) / 2, q, start
        )

    def our_energy(q):
        energy = ng.sum(ng.softplus(-ng.dot(q, x)), over="row") + ng.sum(q * q, over="F") / 2
        return energy, ng.deriv(ng.sum(energy), q)

    def our_loop(step, state):
        return ng.scan(lambda s, _: (step(*s), None), state, None, ng.make_axis(steps))[0]

    ours = transition(
        our_energy, our_loop, lambda p: ng.sum(p, over="F"), ng.where, start, momentum, chance
    )

    def in_jax(x, *state):
        both = jax.vmap(jax.value_and_grad(lambda q: jax.nn.softplus(-x @ q).sum() + q @ q / 2))
        loop = lambda step, s: jax.lax.fori_loop(0, steps, lambda _, s: step(*s), s)  # noqa: E731
        return transition(
            both, loop, lambda p: p.sum(1), lambda c, a, b: jnp.where(c[:, None], a, b), *state
        )

    def in_torch(x, *state):
        both = torch.vmap(torch.func.grad_and_value(lambda q: F.softplus(-x @ q).sum() + q @ q / 2))
        loop = lambda step, s: functools.reduce(lambda s, _: step(*s), range(steps), s)  # noqa: E731
        return transition(
            lambda q: both(q)[::-1],
            loop,
            lambda p: p.sum(1),
            lambda c, a, b: torch.where(c[:, None], a, b),
            *state,
        )

    return (
        arrays,
        compiled(ng.axes_with_order(ours, start.axes), *ops),
        peers(arrays, in_jax, in_torch),
    )


def scatter(n=10**6, bins=10**4):
    arrays = normal(n), RANDOM.integers(0, bins, n)
    ops = fed(arrays, "E", "E")
    in_jax, in_torch = (
        lambda x, i: jax.ops.segment_sum(x, i, bins),
        lambda x, i: x.new_zeros(bins).scatter_add(0, i, x),
    )
    return arrays, compiled(ng.scatter(*ops, {"V": bins}), *ops), peers(arrays, in_jax, in_torch)


def sort(n=10**6):
    (x,) = fed(arrays := [normal(n)], "T")
    return (
        arrays,
        compiled(ng.sort(x, "T"), x),
        peers(arrays, jnp.sort, lambda x: x.sort().values, False),
    )


def top_k(n=10**6, k=100):
    (x,) = fed(arrays := [normal(n)], "T")
    return (
        arrays,
        compiled(ng.top_k(x, "T", k), x),
        peers(arrays, lambda x: jax.lax.top_k(x, k), lambda x: tuple(x.topk(k)), False),
    )


def fft(side=512):
    (x,) = fed(arrays := [normal(side, side)], "H W")

    def parts(m, x):
        spectrum = m.fft.rfft2(x)
        return spectrum.real, spectrum.imag

    return (
        arrays,
        compiled(ng.fft.rfft(x, x.axes), x),
        peers(arrays, *(functools.partial(parts, m) for m in (jnp, torch)), False),
    )


WORKLOADS = {
    "gaussian_process": gaussian_process,
    **{
        f"{name}_{n}": functools.partial(small_matrices, name, n)
        for name in ("solve", "cholesky")
        for n in (4, 8)
    },
    **{
        f.__name__: f
        for f in (dense_norms, convolution_norms, ensemble, hmc, scatter, sort, top_k, fft)
    },
    **SOLVING,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--sizes", nargs="*", default=[], help="others, as in n=500")
    args = parser.parse_args()
    sizes = {key: int(value) for key, value in (size.split("=") for size in args.sizes)}
    for name in args.names:
        arrays, ours, theirs = WORKLOADS[name](**sizes)
        found = jax.tree.leaves(ours(*arrays))
        for peer, run in theirs.items():
            for x, y in zip(found, jax.tree.leaves(run()), strict=True):
                if not np.abs(x - np.asarray(y)).max() <= 1e-3 * np.abs(x).max():
                    sys.exit(f"{name}: {peer} disagrees")
        contenders = [(ours, [arrays]), *((run, [()]) for run in theirs.values())]
        first, *others = map(statistics.median, interleaved(contenders, args.rounds, pause=0.15))
        ranked = sorted(zip(others, theirs, strict=True))
        ratios = ", ".join(f"{peer} {t * 1e3:.3f} ms {t / first:.2f}×" for t, peer in ranked)
        print(f"{name:18} {first * 1e3:9.3f} ms   {ratios}", flush=True)


if __name__ == "__main__":
    main()
