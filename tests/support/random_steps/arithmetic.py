"""Elementwise ops, products, reductions, losses, running ops and draws."""

import math

import numpy as np

import axgraph as ng
from random_steps.table import DTYPES, FLOATS, NUMBERS, step


def _calls(names, operands="{0}"):
    return [f"ng.{name}({operands})" for name in names.split()]


UNARY = [
    *_calls("tanh sin cos sigmoid relu absolute negative softplus gelu erf softsign stop_gradient"),
    "ng.exp(-ng.square({0}))",
    "ng.log(ng.square({0}) + 1)",
    "ng.sqrt(ng.absolute({0}) + 0.5)",
    "ng.clip({0}, -0.5, 1)",
    "{0} * 1 + 0",
    "0.5 * (1 - {0}) / 3",
    "ng.tanh({0}) ** 2",
]
BINARY = [
    *_calls("add add subtract multiply multiply maximum minimum", "{0}, {1}"),
    "{0} / (ng.square({1}) + 1)",
    "ng.where({0} > 0.1, {1}, {0})",
    "({1} < 0.2) * {0}",
]
REDUCTIONS = [
    *_calls("sum sum mean max min variance logsumexp", "{0}, out_axes={1}"),
    "ng.prod(ng.cos({0}), out_axes={1})",
]

SPECIAL = [
    *_calls("abs arctan erfc log_sigmoid silu sigmoidAtomic log_ndtr sign floor ceil round"),
    *_calls("arcsin arccos arctanh erfinv tan sinh cosh expm1 log1p", "0.9 * ng.sin({0})"),
    *_calls("reciprocal rsqrt lgamma digamma safelog log2 log10", "ng.cos({0}) + 1.5"),
    *_calls("isnan isinf isfinite", "ng.log(ng.floor(ng.stop_gradient({0})))"),
    *_calls("as_op ContiguousOp value_of"),
    "ng.gelu({0}, approximate=True)",
    "ng.ones_like({0}) - {0} + ng.zeros_like({0})",
    "{0} / ng.tensor_size({0}) + 1 / ng.batch_size({0})",
]
PAIRWISE = [
    *_calls("equal not_equal less less_equal greater greater_equal logaddexp", "{0}, {1}"),
    *_calls("divide floordivide mod arctan2 xlogy", "{0}, ng.cos({1}) + 2"),
    "ng.power(ng.cos({0}) + 1.5, ng.sin({1}))",
    "ng.subtract(*ng.outer({0}, ng.sum({1}, over={1}.axes & {0}.axes)))",
    "ng.multiply(*ng.as_ops([{0}, {1}]))",
    "({0} > 0) & ({1} < 0.5) | ~({0} < 1) ^ ({1} > 0)",
]
STATISTICS = [
    *_calls("argmax argmin any all median L1_norm L2_norm squared_L2", "{0}, over={1}"),
    "ng.std({0} + ng.arange({1}[0]) / 4, over={1})",
    "ng.quantile({0}, 0.3, over={1})",
]
IN_ANY_DTYPE = [
    *_calls("maximum minimum add subtract multiply", "{0}, {1}"),
    "ng.where({1}, {0}, {1})",
    "ng.where({0} > {1}, {1}, {0})",
    "({0} + 1) * {1}",
]
ON_INTEGERS = ["{0} // 3", "{0} % 5", "{0} * 37 % 7", "abs({0}) ** 2 % 11", "{0} // ({0} - 1)"]


def scaled(p, x, count):
    """A sum of `count` terms, brought back to the size of one."""
    return p.let("{} / {}", x, round(math.sqrt(count), 1)) if count > 1 else x


@step(3, needs_axes=False, is_basic=True)
def unary(p, x):
    return p.let(p.pick(UNARY), x)


@step(6, needs_axes=False, is_basic=True)
def binary(p, x):
    return p.let(p.pick(BINARY), *p.shuffled([x, p.floats(p.partner(x))]))


@step(2, needs_axes=False)
def special(p, x):
    return p.let(p.pick(SPECIAL), x)


@step(1.5, needs_axes=False)
def pairwise(p, x):
    return p.let(p.pick(PAIRWISE), x, p.floats(p.partner(x)))


@step(6, DTYPES, needs_axes=False)
def rejoin(p, x):
    """`x` meets a value that it came from, which must have outlived all the work between them."""
    sources = [op for op in p.sources(x) if op is not x and op.args]
    if not sources:
        return None
    earlier = p.pick([op for op in sources if p.agree(op, x)] or sources)
    earlier = earlier if p.agree(earlier, x) else p.conformed(earlier, x.axes)
    return p.let(p.pick(IN_ANY_DTYPE), *p.shuffled([x, earlier]))


@step(2, DTYPES, needs_axes=False)
def conversion(p, x):
    dtype = p.pick([*DTYPES, *FLOATS])
    if dtype not in FLOATS and x.dtype.name in FLOATS:
        x = p.let("ng.floor(3 * ng.sin({})) + {}", x, 3 * dtype.startswith("u"))
    if dtype in FLOATS[:2] and x.dtype == np.float32 and p.chance(0.2):
        return p.call("cast", x, dtype, stochastic=True)
    x = p.call("cast", x, dtype)
    return p.let(p.pick(ON_INTEGERS), x) if "int" in dtype and p.chance(0.5) else x


@step(3, NUMBERS, needs_axes=False, is_basic=True)
def product(p, x):
    x, y = p.shuffled([x, p.partner(x)])
    over = ng.make_axes(p.some(x.axes & y.axes, 0.7))
    template = "ng.dot({}, {}, over={})" if p.chance(0.7) else "ng.sum({} * {}, over={})"
    return scaled(p, p.let(template, x, y, over), over.size)


MASKS = [
    "{0}",
    "ng.where(ng.arange({2}) <= ng.arange({1}), {0}, -inf)",
    "ng.where(abs(ng.arange({2}) - ng.arange({1})) < 3, {0}, -30.0)",
    "{0} + ng.where(ng.arange({2}) >= ng.arange({1}), 0.0, -inf)",
]


@step(2)
def attention(p, x):
    """A product that is wider than its factors, which the planner may compute in strips."""
    if x.axes.size < p.most / 40 and p.chance(0.6):
        x = p.let("{} + {}", x, p.leaf([p.new_axis(p.pick([16, 23, 40]))]))
    options = [axis for axis in x.axes if not axis.is_flattened]
    time = max(options, key=lambda axis: axis.length, default=None)
    if time is None or x.axes.size * time.length > 20 * p.most:
        return None
    renaming, features = {time.name: p.new_name()}, p.some(x.axes - time, 0.7)[:1]
    keys, values = (p.call("rename", p.pick([x, p.floats(p.like(x))]), renaming) for _ in "kv")
    (other,) = keys.axes - x.axes
    scores = scaled(p, p.call("dot", x, keys, over=features), ng.make_axes(features).size)
    weights = p.call("softmax", p.let(p.pick(MASKS), scores, time, other), other)
    return p.call("dot", *p.shuffled([weights, values]), over=other)


@step(3, is_basic=True)
def reduction(p, x):
    reduced = p.let(p.pick(REDUCTIONS), x, p.some(x.axes))
    return p.call("softsign", reduced) if x.axes.size > 20 * reduced.axes.size else reduced


@step(1.5)
def statistic(p, x):
    return p.let("ng.softsign({} / 4)", p.let(p.pick(STATISTICS), x, p.several(x.axes)))


@step(0.5, DTYPES)
def reduction_in_any_dtype(p, x):
    return p.call(p.pick(["max", "min", "argmax", "any"]), x, over=p.several(x.axes))


@step(1, is_basic=True)
def softmax(p, x):
    return p.call(p.pick(["softmax", "log_softmax"]), x, p.several(x.axes))


@step(1, is_basic=True)
def loss(p, x):
    classes = p.pick(x.axes)
    labels = p.fed(p.some(x.axes - classes), below=classes)
    template = "ng.cross_entropy_multi(ng.softmax({0}, {1}), ng.one_hot({2}, {1}), out_axes={3})"
    return p.let(template, x, classes, labels, x.axes - classes)


@step(1)
def other_loss(p, x):
    classes = p.pick(x.axes)
    if p.chance(0.5):
        template = p.pick(
            [
                "ng.cross_entropy({0}, {1}, {2})",
                "ng.cross_entropy({0}, {1}, {2}, ignore_index=0, label_smoothing=0.1)",
                "ng.accuracy({0}, {1}, {2})",
            ]
        )
        return p.let(template, x, p.indices(x.axes - classes, classes), classes)
    template = p.pick(
        [
            *_calls("huber mean_squared_error", "{0}, {1}"),
            "ng.binary_cross_entropy({0}, ng.sigmoid({1}))",
            "ng.cross_entropy_binary_inner(ng.sigmoid({0}), ng.sigmoid({1}))",
            "ng.cross_entropy({0}, ng.softmax({1}, {2}), {2})",
            "ng.softsign(ng.cross_entropy_binary(ng.sigmoid({0}), ng.sigmoid({1})))",
        ]
    )
    return p.let(template, x, p.floats(p.like(x)), classes)


@step(1, is_basic=True)
def cumsum(p, x):
    axis = p.pick(x.axes)
    return scaled(p, p.call("cumsum", x, axis), axis.length)


@step(4, NUMBERS)
def running(p, x):
    """Straight on `x` where that is safe, since these ops would like to work in its buffer."""
    axis, is_float = p.pick(x.axes), x.dtype.name in FLOATS
    name = p.pick(
        ["cumsum", "cumsum", "cummax", "cumprod", "logcumsumexp" if is_float else "cummax"]
    )
    if name == "cumprod" and (axis.length > 5 or p.is_fed(axis)):
        x = p.call("cos" if is_float else "sign", x)
    return p.call(name, x, axis)


@step(1.5, needs_axes=False)
def draw(p, x):
    template = p.pick(
        [
            "{0} + ng.normal({0}, 0.5, 2)",
            "{0} * (ng.uniform({0}) < 0.7)",
            "{0} + ng.random.normal({1})",
            "ng.random.normal({0}.axes, {0}, 0.5)",
            "ng.random.uniform({0}.axes, {0}, {0} + 2)",
            "{0} * ng.random.bernoulli({0}.axes, ng.sigmoid({0}))",
            "{0} - ng.random.randint({1}, -2, 3)",
            "ng.random.gamma({0}.axes, ng.cos({0}) + 1.5)",
            "{0} + ng.sin(ng.random.poisson({0}.axes, 12, dtype='float32'))",
            "{0} * ng.random.binomial({1}, 3, 0.5)",
            "ng.random.beta({0}.axes, ng.cos({0}) + 2, 1.5)",
        ]
    )
    return p.let(template, x, p.some(x.axes, 0.7))


@step(0.1, needs_axes=False)
def printing(p, x):
    return p.let("{0} + ng.PrintOp(ng.mean({0}, out_axes=()))", x)


@step(1)
def normalization(p, x):
    template = "({0} - ng.mean({0}, over={1})) * ng.rsqrt(ng.variance({0}, over={1}) + 0.1)"
    return p.let(template, x, p.several(x.axes))
