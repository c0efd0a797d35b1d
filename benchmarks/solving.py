"""Workloads of `science.py` for differential equations, sparse matrices and complex numbers."""

import functools

import diffrax
import jax
import jax.experimental.sparse
import jax.numpy as jnp
import numpy as np
import scipy.sparse.linalg
import torch
from contenders import RANDOM, compiled, fed, normal

import axgraph as ng
from axgraph import solvers

RTOL, ATOL = 1e-6, 1e-8


def in_jax(function, *arrays):
    jitted, on_device = jax.jit(function), [*map(jnp.asarray, arrays)]
    return lambda: jax.block_until_ready(jitted(*on_device))


def predators(y, k):
    prey, hunters = y
    return prey * (k[0] - k[1] * hunters), hunters * (k[2] * prey - k[3])


def robertson(y, k):
    slow, middle, fast = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] ** 2
    return middle - slow, slow - middle - fast, fast


def ode_fit(field, rates, start, end, method, theirs, has_gradient=True, subjects=64, samples=20):
    """Each subject has its own rates and its own times."""
    times = np.sort(RANDOM.uniform(0, end, (subjects, samples)))
    times[:, 0] = 0
    logs = np.log(rates) + RANDOM.normal(0, 0.1, (subjects, len(rates)))
    arrays = logs, times, RANDOM.random((subjects, samples))
    x, t, seen = ops = fed(arrays, "subject k", "subject visit", "subject visit")
    k, y0 = [ng.exp(x[:, n]) for n in range(len(rates))], tuple(map(np.float64, start))
    options = {"method": method, "rtol": RTOL, "atol": ATOL, "batch": "subject"}
    loss = ng.sum(ng.square(solvers.odeint(lambda _, y: field(y, k), y0, t, **options)[0] - seen))

    def loss_of_one(logs, times, seen, solver):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, y, k: jnp.stack(field(y, k))),
            solver,
            times[0],
            times[-1],
            None,
            jnp.array(start),
            jnp.exp(logs),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(RTOL, ATOL),
        )
        return ((solution.ys[:, 0] - seen) ** 2).sum()

    def peer(solver):
        def total(*arrays):
            return jax.vmap(functools.partial(loss_of_one, solver=solver))(*arrays).sum()

        return in_jax(jax.value_and_grad(total) if has_gradient else total, *arrays)

    ours = compiled([loss, ng.deriv(loss, x)] if has_gradient else loss, *ops)
    return arrays, ours, {f"diffrax {x.__name__}": peer(x()) for x in theirs}


def conjugate_gradients(side=200, tol=1e-8):
    """A Laplacian plus a diagonal, which gets the gradient. SciPy's is written by hand."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = scipy.sparse.csr_array(scipy.sparse.kronsum(line, line))
    arrays = RANDOM.uniform(0.001, 0.01, side**2), RANDOM.normal(size=side**2)
    diagonal, b = ops = fed(arrays, "i", "i")
    a = ng.sparse(matrix, ("j", "i"))
    x = solvers.cg(lambda x: ng.rename(ng.dot(a, x), {"j": "i"}) + diagonal * x, b, tol=tol)
    loss = ng.sum(x * x)

    def in_scipy():
        whole = matrix + scipy.sparse.diags_array(arrays[0])
        x = scipy.sparse.linalg.cg(whole, arrays[1], rtol=tol)[0]
        return x @ x, -x * scipy.sparse.linalg.cg(whole, 2 * x, rtol=tol)[0]

    def peer(kind):
        held = kind.from_scipy_sparse(matrix)

        def loss_of(diagonal, b):
            x = jax.scipy.sparse.linalg.cg(lambda x: held @ x + diagonal * x, b, tol=tol)[0]
            return x @ x

        return in_jax(jax.value_and_grad(loss_of), *arrays)

    kinds = jax.experimental.sparse.BCOO, jax.experimental.sparse.BCSR
    theirs = {"SciPy": in_scipy, **{f"JAX {kind.__name__}": peer(kind) for kind in kinds}}
    return arrays, compiled([loss, ng.deriv(loss, diagonal)], *ops), theirs


def circuit(qubits=12, layers=6):
    """Two rotations of each qubit and a ring of controlled Zs, in each layer; then one's ⟨Z⟩."""
    (angles,) = ops = fed(arrays := [normal(layers, qubits, 2)], "layer qubit turn")
    bits = np.indices([2] * qubits)
    ring = np.float32(-1) ** (bits * np.roll(bits, 1, 0)).sum(0).astype(np.float32)
    start, signs = (bits.sum(0) == 0).astype(np.complex64), (1 - 2 * bits[0]).astype(np.float32)
    half = np.array([[0, -1], [1, 0]], np.float32), np.array([[-0.5], [0.5]], np.float32)

    def gate(m, angles, identity, quarter_turn, phases):
        y, z = angles[0] / 2, angles[1]
        return m.exp(1j * z * phases) * (m.cos(y) * identity + m.sin(y) * quarter_turn)

    axes, new = ng.make_axes({f"q{k}": 2 for k in range(qubits)}), ng.make_axis(2, "new")
    state = ng.constant(start, axes)
    for layer in range(layers):
        for k, axis in enumerate(axes):
            given = ng.eye(new, axis), ng.constant(half[0], [new, axis]), ng.arange(new) - 0.5
            state = ng.rename(ng.dot(gate(ng, angles[layer, k], *given), state), {new: axis})
        state = state * ng.constant(ring, axes)
    loss = ng.sum(ng.real(state * ng.conj(state)) * ng.constant(signs, axes))

    def loss_of(angles):
        state = jnp.asarray(start)
        for layer in range(layers):
            for k in range(qubits):
                matrix = gate(jnp, angles[layer, k], np.eye(2, dtype=np.float32), *half)
                state = jnp.moveaxis(jnp.tensordot(matrix, state, (1, k)), 0, k)
            state = state * ring
        return ((state * state.conj()).real * signs).sum()

    ours = compiled([loss, ng.deriv(loss, angles)], *ops)
    return arrays, ours, {"JAX": in_jax(jax.value_and_grad(loss_of), *arrays)}


def sparse_product(columns, rows=20_000, entries=16):
    """The entries lie at random, so many in a row on average."""
    options = {"density": entries / rows, "dtype": np.float32, "rng": RANDOM, "format": "csr"}
    matrix = scipy.sparse.random_array((rows, rows), **options)
    (x,) = fed(arrays := [normal(rows, columns)], "j k")
    parts = map(torch.tensor, (matrix.indptr, matrix.indices, matrix.data))
    held = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=True)
    tensor = torch.tensor(arrays[0])
    theirs = {"SciPy": lambda: matrix @ arrays[0], "PyTorch": lambda: held @ tensor}
    return arrays, compiled(ng.dot(ng.sparse(matrix, ("i", "j")), x), x), theirs


_PREDATORS = predators, [1.5, 1, 1, 3], [1.0, 1.0], 10, "dopri5", [diffrax.Dopri5, diffrax.Tsit5]
_ROBERTSON = robertson, [0.04, 1e4, 3e7], [1.0, 0.0, 0.0], 100, "stiff", [diffrax.Kvaerno5]
WORKLOADS = {
    "ode_gradient": functools.partial(ode_fit, *_PREDATORS),
    "ode_solve": functools.partial(ode_fit, *_PREDATORS, has_gradient=False),
    "stiff_gradient": functools.partial(ode_fit, *_ROBERTSON),
    "cg_gradient": conjugate_gradients,
    "circuit": circuit,
    **{f"sparse_{n}": functools.partial(sparse_product, n) for n in (1, 4, 16, 64, 256)},
}
