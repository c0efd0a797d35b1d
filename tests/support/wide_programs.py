"""Random programs of every public op, in mixed dtypes, and their check against the interpreter.

    WideProgram(seed=7, size=12).check(allocate_transformer("cpu", rng_seed=0))

A failure shows a script that repeats it, and `shrinking.py` makes that short.
"""

from comparison import at, compare
from random_programs import RandomProgram, ignoring_lookalikes
from random_steps import STEPS
from random_steps.table import FLOATS

import axgraph as ng

_KEEP_THE_AXES = ["unary", "running", "put", "loop_from_here", "branch", "open_loop", "ordering"]
_KEEP_THE_AXES += ["softmax", "custom", "fourier", "special", "detour"]
_SHARE_BUFFERS = ["unary", "rejoin", "detour", "join", "running", "put", "loop_from_here"]
_CLASSES = [(2, 4), (5, 16), (5, 16), (17, 64), (17, 64), (65, 130)]

_ENDING = """
from comparison import compare

compare(computations, given, calls, ng.transformers.allocate_transformer({}), as_if_large={})
"""


class WideProgram(RandomProgram):
    """It is called three times, at fixed lengths. Now and then a second computation takes turns."""

    is_wide = True

    def __init__(self, seed, size=12, dtype=None, **options):
        self.nesting = 0
        super().__init__(seed, size, dtype, **options)
        others = [self.several(self.values[2:] or self.values)] if self.chance(0.2) else []
        self.let("[results" + ", {}" * len(others) + "]", *others, name="computations")
        self.let("{}", self.calls(), name="calls")

    def vocabulary(self):
        """Each program favours a few kinds of step, so that those meet each other often."""
        favours = {name: self.pick([0.1, 0.1, 0.1, 1, 4]) for name in STEPS}
        if self.chance(0.3):
            favours |= dict.fromkeys(_SHARE_BUFFERS, 20)
        return {name: x._replace(weight=x.weight * favours[name]) for name, x in STEPS.items()}

    def calls(self):
        return [{}, {}, {}]

    def choose_results(self):
        """The state is compared anyway, and as a result it would be planned differently."""
        stored = self.some([op for op in self.storage if op.is_persistent], 0.2)
        writes = dict.fromkeys(self.last_write.values())
        return self.shuffled([*self.unused_values(), *stored, *writes]) or self.values[-1:]

    def text(self):
        """The script without its last line, which compares."""
        return str(self.script)

    def check(self, transformer, as_if_large=False):
        """Build the program from its script, and `compare`, whose count of calls it returns."""
        try:
            with ignoring_lookalikes():
                exec(self.text(), names := {})
                parts = (names[name] for name in ("computations", "given", "calls"))
                return compare(*parts, transformer, as_if_large)
        except Exception as error:
            ending = _ENDING.format(_arguments(transformer), as_if_large)
            error.add_note(
                f"With tests/support on the path, this repeats it:\n\n{self.text()}{ending}"
            )
            raise

    def like(self, x):
        """Another value on the axes of `x`."""
        found = self.value(lambda y: y is not x and y.axes and self.agree(x, y))
        if found is None or self.chance(0.3):
            found = self.leaf(self.several(x.axes))
        return self.conformed(found, x.axes)

    def reworked(self, x):
        """`x` after one step that leaves its axes as they are."""
        names = _KEEP_THE_AXES if self.nesting < 2 else _KEEP_THE_AXES[:2]
        self.nesting += 1
        new = self.apply([self.steps[name] for name in names if name in self.steps], x)
        self.nesting -= 1
        return x if new is None else self.conformed(new, x.axes)

    def indices(self, axes, into):
        """Fed, computed from an earlier value, or drawn."""
        if self.chance(0.6) or ng.make_axes(axes).size * into.length > self.most:
            return self.fed(axes, below=into)
        if into in axes or self.chance(0.5):
            y = self.floats(self.conformed(self.value(), axes))
            count = self.let("ng.cast(ng.tensor_size(ng.arange({0}), over={0}), 'int32')", into)
            return self.let("ng.cast(7 * abs(ng.sin({})), 'int32') % {}", y, count)
        scores = self.let("{} + {}", self.conformed(self.value(), axes), self.leaf([into]))
        if scores.dtype.name in FLOATS and self.chance(0.3):
            return self.call("random.categorical", scores, into)
        return self.call("argmax", scores, over=into)


class RaggedProgram(WideProgram):
    """The axes N, A and perhaps B are fed, and each of six calls has other lengths.

    Its steps are chosen at lengths that no other axis has. Half of the scripts build at those too,
    and unset them later.
    """

    def make_axes(self, lengths):
        fed = dict(zip("NAB", (11, 13, 10)[: self.pick([1, 2, 2, 3])], strict=False))
        axes = super().make_axes(lengths | fed)
        self.fed_axes, self.builds_unset = axes[: len(fed)], self.chance(0.5)
        self.heading = repr(lengths | fed), repr(lengths | dict.fromkeys(fed))
        for axis in self.fed_axes:  # so that each call tells all the lengths
            self.fed([axis], below=2)
        return axes

    def text(self):
        return super().text().replace(*self.heading) if self.builds_unset else super().text()

    def is_fed(self, axis):
        with at(dict.fromkeys(self.fed_axes)):
            return axis.length is None

    def measure(self, axis):
        with at(dict(zip(self.fed_axes, (101, 127, 149), strict=False))):
            elsewhere = axis.length
        return axis.length, elsewhere

    def stored(self, axes, kind=None, dtype=None):
        return super().stored([axis for axis in axes if not self.is_fed(axis)], kind, dtype)

    def part(self, axis):
        if not self.is_fed(axis):
            return super().part(axis)
        start = self.pick([0, 1, 1, 2, -1, -2, -3, 6])
        steps = [slice(start, None, step) for step in (1, 1, 2, -1, -3)]
        inside = [slice(1, -1)] * (axis.length > 2)
        part = self.pick([0, -1, slice(start or None), slice(None, None, -1), *inside, *steps])
        return part if isinstance(part, int) or range(axis.length)[part] else slice(None)

    def calls(self):
        """Lengths in two classes and on their edges, shuffled, and now and then a 0 or a 1."""
        classes = [{axis: self.pick(_CLASSES) for axis in self.fed_axes} for _ in range(2)]
        calls = [{axis: self._length(*ends) for axis, ends in c.items()} for c in classes * 3]
        if self.chance(0.3):
            calls[0][self.pick(self.fed_axes)] = self.pick([0, 1])
        return self.shuffled(calls)

    def _length(self, low, high):
        return self.pick([low, high, *[self.random.randint(low, high)] * 3])


def _arguments(transformer):
    name = transformer.transformer_name
    option = {"cpu": "threads=2, ", "gpu": "simulate=True, "}.get(name, "")
    return f"{name!r}, {option}rng_seed=0"
