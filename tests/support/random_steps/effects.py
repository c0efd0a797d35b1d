"""Assignments, optimizers' updates, and the order among them."""

from axgraph.graph import Storage
from random_steps.control import predicate, worked_on
from random_steps.table import DTYPES, FLOATS, step

# A large epsilon keeps the rounding errors of a gradient that should be 0 out of the step.
_RULES = [
    "GradientDescentMomentum(0.25",
    "GradientDescentMomentum(0.25",
    "GradientDescentMomentum(0.25, 0.5, wdecay=0.1, nesterov=True",
    "GradientDescentMomentum(lambda i: 0.5 / (1 + i), 0.9",
    "RMSProp(0.9, 0.25",
    "Adam(0.25, epsilon=0.01",
    "AdamW(0.25, epsilon=0.01, wdecay=0.1",
    "Adadelta(epsilon=0.01",
    "Adagrad(0.25, 0.01",
    "Lion(0.25",
    "Muon(0.25",
]
_OPTIONS = ["sparse=True", "accumulate=2", "clip_norm=0.1", "weight_clip_value=1.5"]


def _ordered(p, storages, effect):
    """`effect` follows the earlier writes to `storages`; in a basic program, nearly always."""
    p.effects.append(effect)
    earlier = list(dict.fromkeys(p.last_write[op] for op in storages if op in p.last_write))
    if earlier:
        group = "sequential" if p.is_wide or p.chance(0.9) else "doall"
        effect = p.call(group, [p.call("doall", earlier) if earlier[1:] else earlier[0], effect])
    p.last_write.update(dict.fromkeys(storages, effect))
    return p.call("sequential", [effect, p.pick(storages)]) if p.chance(0.5) else None


def _assigned(p, storage, x):
    item = {axis: p.part(axis) for axis in p.some(storage.axes, 0.3)}
    place = p.let("{}[{}]", storage, item) if item else storage
    value = p.cast(p.conformed(x, p.shuffled(place.axes)), storage.dtype)
    if p.chance(0.3):
        value = p.let("{} + {}", value, place)
    match p.pick(["assign"] * 6 + ["AssignOp", "set_item", "fill"] * p.is_wide):
        case "set_item":
            return p.call("set_item", storage, item, value)
        case "fill":
            return p.call("fill", place, 1)
        case name:
            return p.call(name, place, value)


@step(6, DTYPES, needs_axes=False, is_basic=True, writes=True)
def assignment(p, x):
    storage = p.pick(p.storage)
    if p.is_wide and p.chance(0.3) and not any(map(p.is_fed, x.axes)) and x.dtype.kind != "b":
        storage = p.stored(x.axes, dtype=x.dtype)
    return _ordered(p, [storage], _assigned(p, storage, x))


@step(2, DTYPES, needs_axes=False, writes=True)
def write_back(p, x):
    """Work on a stored tensor, which could then be done in place, while others still read it."""
    storage = p.pick(
        [op for op in p.sources(x) if isinstance(op, Storage) and op in p.storage] or p.storage
    )
    new = p.cast(p.reworked(storage), storage.dtype)
    if p.chance(0.5):
        p.values.append(new)
    return _ordered(p, [storage], p.call("assign", storage, new))


@step(1.5, needs_axes=False, writes=True)
def write_in_a_branch(p, x):
    storages = p.shuffled(p.storage)[: p.pick([1, 1, 2])]

    def side():
        return p.call("doall", [_assigned(p, op, worked_on(p, x)) for op in p.several(storages)])

    sides = p.shuffled([side, p.pick([side, lambda: None])])
    return _ordered(p, storages, p.call("cond", predicate(p), *map(p.function, sides)))


def _weights(p, x):
    stored = [op for op in p.sources(x) if op in p.storage and op.dtype.name in FLOATS]
    return [] if p.is_long(x) else stored


@step(3, needs_axes=False, is_basic=True, writes=True)
def update(p, x):
    """A step of gradient descent on all that `x` reads."""
    weights = [op for op in _weights(p, x) if op not in p.last_write]
    if weights:
        gradients = p.let("ng.deriv(ng.mean(ng.sin({}), out_axes=()), {})", x, weights)
        for w, gradient in zip(weights, gradients, strict=True):
            _ordered(p, [w], p.let("ng.assign({0}, {0} - 0.25 * {1})", w, gradient))


@step(4, needs_axes=False, writes=True)
def optimizer(p, x):
    weights = [op for op in _weights(p, x) if op.is_trainable]
    if not weights:
        return None
    rule = ", ".join([p.pick(_RULES), *p.some(_OPTIONS, 0.2)])
    cost = p.let("ng.mean(ng.sin({}), out_axes={})", x, p.some(x.axes & p.batch))

    def step():
        return p.let(f"optimizers.{rule})({{}}, variables={{}})", cost, weights)

    if p.chance(0.2):
        effect = p.call("cond", predicate(p), p.function(step), p.function(lambda: None))
    else:
        effect = step()
    if p.chance(0.15):
        averaging = p.let("optimizers.EMA({}, 0.5).update()", weights)
        effect = p.call("sequential", [effect, averaging])
    return _ordered(p, weights, effect)


@step(3, DTYPES, needs_axes=False, is_basic=True, writes=True)
def sequence(p, x):
    """Only a basic program may ask for an order that contradicts another."""
    if p.is_wide:
        entries = p.shuffled(p.last_write.values())[:1]
    else:
        entries = p.some([p.value(), p.pick(p.storage), *p.shuffled(p.effects)[:2]], 0.7)
    return p.call("sequential", [*entries, p.pick([x, p.storage[-1]])])
