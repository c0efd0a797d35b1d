"""Reading and writing at indices, and ordering."""

from random_steps.table import DTYPES, FULL_FLOATS, NUMBERS, step


def _index_axes(p, x):
    return p.shuffled(p.some(x.axes, 0.3) + p.some(p.axes - x.axes, 0.3))


@step(2, DTYPES, is_basic=True)
def lookup(p, x):
    axis = p.pick(x.axes)
    return p.call("take", x, p.indices(_index_axes(p, x), axis), axis)


@step(1, needs_axes=False)
def embedding(p, x):
    """Rows of a variable, whose update may then be sparse."""
    axes = [p.new_axis(p.pick([2, 5, 40])), p.new_axis(p.pick([1, 3, 16]))]
    table, indices = p.stored(axes, "variable"), p.indices(p.several(x.axes)[:2], axes[0])
    if len(indices.axes) == 1 and p.chance(0.3):
        rows = p.call("lookuptable", table, indices, [*indices.axes, axes[1]], pad_idx=0)
    else:
        rows = p.call("take", table, indices, axes[0])
    return p.let("{} * {}", rows, x)


@step(3, DTYPES)
def put(p, x):
    axis = p.pick(x.axes)
    along = p.some(x.axes - axis, 0.3) + [p.new_axis(p.pick([1, 2, 5]))] * p.chance(0.7)
    indices = p.indices(along, axis)
    values = p.call("take", x, indices, axis)
    values = p.reworked(values) if p.chance(0.5) else p.like(values)
    return p.call("put", x, indices, axis, p.cast(values, x.dtype))


@step(2, NUMBERS)
def scatter(p, x):
    over = p.several(x.axes)
    into = p.pick([*(p.axes - x.axes), p.new_axis(p.pick([1, 3, 8]))])
    indices = p.indices(p.shuffled(over + p.some(x.axes - over, 0.2)), into)
    if p.chance(0.2):
        return p.call("segment_softmax", p.floats(x), indices, into, over=over)
    combine = p.pick(["add", "add", "mean", "max", "min"])
    found = p.call("scatter", x, indices, into, combine, over=over)
    if combine == "add" and x.axes.size > 20 * found.axes.size:
        return p.let("ng.softsign({} / 4)", found)
    return p.call("take", found, indices, into) if p.chance(0.3) else found


@step(2, NUMBERS)
def ordering(p, x):
    axis, descending = p.pick(x.axes), p.chance(0.3)
    match p.random.randrange(5):
        case 0:
            order = p.call("argsort", p.like(x), axis, descending)
            return p.call("take", x, order, axis)
        case 1:
            most = 2 if p.is_fed(axis) else 5
            values, places = p.call("top_k", x, axis, p.random.randint(1, min(most, axis.length)))
            return p.let("{} + {} % 3", values, places) if p.chance(0.5) else values
        case 2:
            values = p.cast(p.conformed(p.partner(x), p.some(x.axes - axis, 0.7)), x.dtype)
            return p.let("ng.searchsorted(ng.sort({0}, {1}), {2}, {1}) % 4", x, axis, values)
        case 3:
            return p.let("ng.take({0}, ng.random.permutation({1}), {1})", x, axis)
    return p.call("sort", x, axis, descending)


@step(0.3, FULL_FLOATS)
def alignment(p, x):
    """CTC, of transcripts that are short enough to be aligned."""
    time, classes = p.new_axis(p.pick([3, 6])), p.new_axis(3)
    samples = p.some(x.axes)[:1] or [p.new_axis(2)]
    logits = p.let("{} + {}", p.conformed(x, samples), p.leaf([time, *samples, classes]))
    logits = p.call("axes_with_order", logits, [time, *samples, classes])
    labels = p.let("{} + 1", p.fed([*samples, p.new_axis(2)], below=2))
    lengths = p.fed(samples, below=3)
    if p.chance(0.3):
        percent = p.call("constant", 100, samples, "int32")
        return p.let("ng.ctc({}, ng.flatten({}), {}, {}) / 4", logits, labels, percent, lengths)
    found = p.call("ctc_loss", logits, labels, time.length, lengths, time=time, classes=classes)
    return p.let("{} / 4", found)
