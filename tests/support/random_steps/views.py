"""Views, joins and sliding windows."""

import axgraph as ng
from random_steps.arithmetic import IN_ANY_DTYPE, scaled, unary
from random_steps.table import DTYPES, step


@step(1, DTYPES, is_basic=True)
def permutation(p, x):
    return p.call("broadcast", x, p.shuffled([*x.axes, *p.some(p.axes - x.axes, 0.2)]))


@step(1, DTYPES, is_basic=True)
def rename(p, x):
    old = p.nameable(x)
    return p.call("rename", x, dict(zip(old.names, p.shuffled(old.names), strict=True)))


@step(1, DTYPES, is_basic=True)
def slicing(p, x):
    return p.let("{}[{}]", x, {axis: p.part(axis) for axis in p.some(x.axes)})


@step(1, DTYPES, is_basic=True)
def pad(p, x):
    return p.call("pad", x, [p.pick([0, 0, 1, (0, 2), (1, 0)]) for _ in x.axes])


@step(1, is_basic=True)
def join(p, x):
    if p.chance(0.5):
        return p.call("concat_along_axis", [x, unary(p, x), x][p.pick([0, 1]) :], p.pick(x.axes))
    return p.call("stack", [x, unary(p, x)], p.new_axis(2), p.random.randint(0, len(x.axes)))


@step(1, is_basic=True)
def flatten(p, x):
    if p.chance(0.5):
        return p.call("unflatten", unary(p, p.call("flatten", x, p.several(x.axes))))
    return p.call("reshape", p.call("reshape", x, [p.new_axis(None)]), p.shuffled(x.axes))


@step(2, DTYPES)
def arrangement(p, x):
    axis = p.pick(x.axes)
    match p.random.randrange(9):
        case 0:
            return p.call("flip", x, p.several(x.axes))
        case 1:
            return p.call("roll", x, axis, p.random.randint(-3, 3))
        case 2:
            modes = ["wrap", "edge"] + ["reflect"] * (axis.length > 2)
            return p.call("pad", x, {axis: p.pick([1, (0, 2), (2, 1)])}, mode=p.pick(modes))
        case 3 if len(x.axes) > 1:
            return p.call("diagonal", x, tuple(p.shuffled(x.axes)[:2]))
        case 4:
            method = p.pick(["nearest", "linear"])
            return p.call("resize", p.floats(x), {axis: p.random.randint(1, 9)}, method)
        case 5 if axis.length > 1 and not p.is_fed(axis):
            cut = p.random.randint(1, axis.length - 1)
            first, second = p.call("split", x, axis, [cut, axis.length - cut])
            return p.call("concat_along_axis", [second, p.like(first)], axis.name)
        case 6:
            return p.call("slice_along_axis", x, axis, p.pick([0, -1]))
        case 7:
            return p.call("tensor_slice", x, [p.part(axis) for axis in x.axes])
        case 8:
            name = p.pick(["expand_dims", "ExpandDims"])
            return p.call(name, x, p.new_axis(p.pick([1, 2, 3])), p.random.randint(0, len(x.axes)))


@step(8, DTYPES)
def detour(p, x):
    """Go through a view or a join, work there, come back, and perhaps meet `x` again."""
    view, back = p.pick(_DETOURS)(p, x, p.pick(x.axes))
    with p.scope(view):
        for _ in range(p.pick([1, 1, 2])):
            view = p.reworked(view)
    found = back(view)
    return p.let(p.pick(IN_ANY_DTYPE), *p.shuffled([found, x])) if p.chance(0.7) else found


def _reshaped(p, x, axis):
    return p.call("reshape", x, [p.new_axis(None)]), lambda y: p.call("reshape", y, x.axes)


def _flattened(p, x, axis):
    if any(axis.is_flattened for axis in x.axes) or len(x.axes) < 2:
        return _reshaped(p, x, axis)
    if p.chance(0.5):
        flat = p.call("flatten_at", x, p.random.randint(1, len(x.axes) - 1))
    else:
        flat = p.call("flatten", x, p.several(x.axes))
    return flat, lambda y: p.call("unflatten", y)


def _divided(p, x, axis):
    factors = [k for k in (1, 2, 3, 4, 8) if axis.length % k == 0]
    first = p.new_axis(1 if p.is_fed(axis) else p.pick(factors))
    view = p.call("split_axis", x, axis, [first, p.new_axis(None)])
    return view, lambda y: p.call("reshape", y, x.axes)


def _transposed(p, x, axis):
    return p.call("axes_with_order", x, p.shuffled(x.axes)), lambda y: y


def _renamed(p, x, axis):
    if p.chance(0.5) or axis.is_flattened:
        view = p.call(p.pick(["cast_axes", "cast_role"]), x, [p.new_axis(None) for _ in x.axes])
    else:
        view = p.call(p.pick(["rename", "map_roles"]), x, {axis.name: p.new_name()})
    return view, lambda y: p.call("cast_axes", y, x.axes)


def _flipped(p, x, axis):
    return p.call("flip", x, axis), lambda y: y


def _joined(p, x, axis):
    if p.is_fed(axis) or axis.is_flattened:
        return _stacked(p, x, axis)
    parts = p.shuffled([x, p.like(x), p.pick([x, p.like(x)])][: p.pick([2, 2, 3])])
    start = p.random.randrange(len(parts)) * axis.length
    part = {axis.name: slice(start, start + axis.length)}
    return p.call("concat_along_axis", parts, axis), lambda y: p.let("{}[{}]", y, part)


def _stacked(p, x, axis):
    parts, new = p.shuffled([x, p.like(x)]), p.new_axis(2)
    view = p.call("stack", parts, new, p.random.randint(0, len(x.axes)))
    return view, lambda y: p.let("{}[{}]", y, {new: p.pick([0, 1])})


def _padded(p, x, axis):
    view = p.call("pad", x, {axis: (1, 2)})
    inside = [slice(1, -2) if other == axis else slice(None) for other in x.axes]
    return view, lambda y: p.call("tensor_slice", y, inside, x.axes)


_DETOURS = [
    *(_reshaped, _reshaped, _flattened, _divided, _transposed, _renamed, _flipped),
    *(_joined, _joined, _stacked, _padded),
]


def _sliding(p, x):
    return p.shuffled(p.nameable(x))[: p.random.randint(1, 2)]


@step(2, is_basic=True)
def convolution(p, x):
    window = {axis: p.new_axis(p.random.randint(1, 3)) for axis in _sliding(p, x)}
    shared = p.some(p.nameable(x) - list(window), 0.8)
    own = p.some(p.axes - x.axes - p.batch, 0.6)[:1]
    axes = ng.make_axes(p.shuffled([*window.values(), *shared, *own]))
    if not window or axes.size > p.most:
        return None
    filters, dilation = p.leaf(axes), p.pick([1, 1, 2])
    fits = all(axis.length > dilation * (tap.length - 1) for axis, tap in window.items())
    padding = p.pick(["same", "full", "causal"] + ["valid"] * 2 * fits)
    name = p.pick(["conv"] * 3 + ["conv_transpose"] * (padding in ("same", "valid")))
    options = p.pick([1, 1, 2]), padding, dilation, p.some(shared, 0.2)
    return scaled(p, p.call(name, x, filters, window, *options), axes.size)


@step(2, is_basic=True)
def pooling(p, x):
    window = {axis: p.random.randint(1, min(3, axis.length)) for axis in _sliding(p, x)}
    if not window:
        return None
    padding = {axis: p.random.randint(0, size // 2) for axis, size in window.items()}
    stride, ceil_mode = p.pick([None, None, 1, 2]), p.chance(0.3)
    return p.call("pool", x, window, p.pick(["max", "avg"]), stride, padding, ceil_mode)


@step(0.5)
def unpooling(p, x):
    window = {axis: min(2, axis.length) for axis in _sliding(p, x)}
    if not window:
        return None
    pooled = p.call("pool", x, window, p.pick(["max", "avg"]), p.pick([None, 1]))
    return p.call("unpool", p.floats(p.like(pooled)), pooled)


@step(0.5)
def window_by_position(p, x):
    """nGraph's spellings, on (C, D, H, W, N), with windows that keep the lengths."""
    if len(x.axes) > 3 or any(map(p.is_fed, x.axes)):
        return None
    lengths = [1] * (3 - len(x.axes)) + list(x.axes.lengths)
    axes = [p.new_axis(n) for n in (lengths[0], 1, lengths[1], 1, lengths[2])]
    images, name = p.call("reshape", x, axes), p.pick(["convolution", "deconvolution", "pooling"])
    options = {f"{key}_{d}": int(key != "pad") for key in ("str", "dil", "pad") for d in "cdhw"}
    options["pad_h"] = 1
    if name == "pooling":
        options |= {"op": p.pick(["max", "avg"]), "J": 1, "T": 1, "R": 3, "S": 1}
        return p.call("reshape", p.call(name, options, images, axes), x.axes)
    if 3 * lengths[0] ** 2 > p.most:
        return None
    filters = p.leaf([axes[0], *map(p.new_axis, (1, 3, 1, lengths[0]))])
    found = p.call(name, options, images, p.cast(filters, x.dtype), axes)
    return scaled(p, p.call("reshape", found, x.axes), 3 * lengths[0])
