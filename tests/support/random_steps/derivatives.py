"""Derivatives of what came before, by inputs and by the values between."""

from random_steps.control import assigns
from random_steps.table import FLOATS, step


def independents(p, x, count):
    options = [op for op in p.sources(x) if op.dtype.name in FLOATS]
    return p.shuffled(options)[:count] if not p.is_long(x) else []


@step(4, needs_axes=False, is_basic=True)
def gradient(p, x):
    wanted = independents(p, x, 2)
    if not wanted:
        return None
    if p.chance(0.5):
        found = p.let("ng.deriv(ng.mean(ng.sin({}), out_axes=()), {})", x, wanted)
    else:
        error = p.cast(p.conformed(p.partner(x), p.shuffled(x.axes)), x.dtype)
        found = p.call("deriv", x, wanted, error)
    p.values += [p.call("softsign", op) for op in found[1:]]
    return p.call("softsign", found[0])


@step(2, needs_axes=False)
def other_derivative(p, x):
    """Forward mode, and those that map a backward pass along an axis."""
    wanted = independents(p, x, 1)
    if not wanted or assigns(x):
        return None
    (w,), largest = wanted, max(op.axes.size for op in p.sources(x))
    kept = p.shuffled(x.axes)[:1]
    options = [p.pick(["jvp", "jvp", "keep", "jacobian", "hessian"]), "jvp"]
    copies = {"keep": kept[0].length if kept else p.most, "jvp": 0}
    copies |= {"jacobian": max(x.axes.size, w.axes.size), "hessian": w.axes.size}
    match next(name for name in options if copies[name] * largest < 4 * p.most):
        case "jvp":
            found = p.call("jvp", x, {w: p.cast(p.like(w), w.dtype)})
        case "keep":
            found = p.let("ng.deriv(ng.mean(ng.sin({0}), out_axes={2}), {1}, keep={2})", x, w, kept)
        case "jacobian":
            found = p.call("jacobian", x, w)
        case "hessian":
            found = p.let("ng.hessian(ng.mean(ng.sin({}), out_axes=()), {})", x, w)
    primed = {name: p.new_name() for name in found.axes.names if name.endswith("'")}
    return p.call("softsign", p.call("rename", found, primed) if primed else found)


@step(0.5, needs_axes=False)
def own_derivative(p, x):
    return p.let("ng.custom_gradient(ng.sin({0}), [{0}], lambda error: [error * ng.cos({0})])", x)
