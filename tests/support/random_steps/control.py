"""Loops, branches, and functions that are recomputed or applied to other inputs."""

import axgraph as ng
from axgraph.graph import Assign
from random_steps.table import DTYPES, FLOATS, step


def worked_on(p, *values):
    """The last of a few random steps that start from `values`."""
    with p.scope(*values):
        for _ in range(p.random.randint(1, 4 - p.depth)):
            p.step(may_write=False)
        return p.values[-1]


def predicate(p):
    """A scalar that is true in some calls."""
    if p.chance(0.5):
        return p.fed([], below=2)
    return p.let("ng.mean(ng.sin(5 * {}), out_axes=()) > 0.01", p.floats(p.value()))


def _may_loop(p, over):
    return p.depth < 2 and over.length <= (17, 4)[p.depth]


def _next_state(p, value, state):
    """`value` on the axes and in the dtype of `state`, and bounded."""
    return p.cast(p.call("tanh", p.conformed(value, state.axes)), state.dtype)


@step(2, is_basic=True)
def loop(p, x):
    over = p.pick(x.axes)
    if not _may_loop(p, over):
        return None
    axes = p.shuffled(x.axes - over)
    starts = [p.floats(p.conformed(p.partner(x), axes)) for _ in range(p.random.randint(1, 2))]

    def body(state, element):
        worked = p.conformed(worked_on(p, *state, p.let("{} + {}", element, state[0])), axes)
        new = _next_state(p, p.let("{} + {}", worked, element), state[0])
        second = p.pick([*state, p.let("{} * {}", new, state[-1])])
        return (new, p.cast(second, state[-1].dtype))[: len(state)], p.pick([new, *state])

    options = {"reverse": p.chance(0.4)} | (
        {"recompute": True} if p.is_wide and p.chance(0.4) else {}
    )
    last, stacked = p.call("scan", p.function(body), tuple(starts), x, over, **options)
    return p.pick([stacked, last[-1], p.let("{} + {}", stacked, last[0])])


@step(3, DTYPES, needs_axes=False)
def loop_from_here(p, x):
    """`x` itself is the first state, and the step may read it too."""
    over = p.pick([*(p.axes - x.axes), p.new_axis(p.pick([1, 2, 5]))])
    if not _may_loop(p, over) or over.length * x.axes.size > p.most:
        return None

    def body(state, element):
        with p.scope(element, state):
            new = p.reworked(state)
        new = p.let("{} + {}", new, p.pick([element, element, x]))
        return _next_state(p, p.floats(new), state), p.pick([state, new])

    elements = p.leaf([over, *p.some(x.axes)])
    options = {"reverse": p.chance(0.3), "recompute": p.chance(0.4)}
    return p.pick(p.call("scan", p.function(body), x, elements, over, **options))


@step(3, needs_axes=False)
def open_loop(p, x):
    """Up to three steps: as many for all elements, or for each its own number."""
    if p.depth == 2:
        return None
    axes = p.some(x.axes) if p.chance(0.3) else []
    limit, start = p.fed(axes, below=4), p.call("constant", 0, axes, "int32")
    watches = p.chance(0.3)

    def condition(state):
        going = p.let("{} < {}", state[0], limit)
        if watches:
            return p.let("{} & (ng.mean({}, out_axes={}) < 0.3)", going, state[1], axes)
        return going

    def body(state):
        count, first, second = state
        worked = p.reworked(first) if p.chance(0.5) else worked_on(p, second, first)
        new = _next_state(p, p.floats(worked), first)
        return p.let("{} + 1", count), *p.pick([(new, second), (new, first), (second, new)])

    state = start, x, p.cast(p.like(x), x.dtype)
    functions = p.function(condition), p.function(body)
    return p.pick(p.call("while_loop", *functions, state, max_steps=p.pick([3, 4, 50]))[1:])


@step(3, DTYPES, needs_axes=False)
def branch(p, x):
    if p.depth == 2:
        return None

    def side():
        if p.chance(0.25):
            return x
        worked = p.reworked(x) if p.chance(0.5) else worked_on(p, x)
        return p.cast(p.conformed(worked, p.shuffled(x.axes)), x.dtype)

    return p.call("cond", predicate(p), p.function(side), p.function(side))


@step(2, needs_axes=False)
def recomputation(p, x):
    if p.depth == 2:
        return None
    return p.let("ng.recompute({})({})", p.function(lambda y: worked_on(p, y)), x)


def assigns(x):
    return any(isinstance(op, Assign) for op in ng.Op.ordered_ops([x]))


@step(1.5, DTYPES, needs_axes=False)
def substitution(p, x):
    """`x` again from another input, or from several at once."""
    sources = [op for op in p.sources(x) if op is not x and op.dtype.name in FLOATS]
    if not sources or assigns(x) or p.is_long(x):
        return None
    old = p.pick(sources)
    new = p.like(old)
    if p.chance(0.5):
        new = p.let("{} + {}", new, p.leaf([p.new_axis(p.pick([1, 2, 3]))]))
    return p.call("substitute", x, {old: new})
