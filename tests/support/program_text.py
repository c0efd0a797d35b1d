"""A script that is run line by line as it is written, so that later lines can suit earlier ops."""

import itertools

import numpy as np

import axgraph as ng

HEADER = """\
import numpy as np
import scipy.sparse
from numpy import inf, nan
from program_inputs import Inputs, extremes, smooth, smoothed

import axgraph as ng
from axgraph import optimizers
"""


class Script:
    """Holds the lines so far, and the names that they gave to ops, axes and functions."""

    def __init__(self):
        self.lines, self.indent, self.numbers = [HEADER], "", itertools.count()
        self.namespace, self.visible = {}, {}
        exec(HEADER, self.namespace)

    def __str__(self):
        return "\n".join(self.lines) + "\n"

    def let(self, template, *parts, name=None):
        """Write and run `name = expression`, where `parts` fill the template. Returns the value.

        Each element of a tuple gets a name of its own.
        """
        expression = template.format(*map(self.text, parts))
        try:
            value = eval(expression, self.namespace)
        except Exception:
            self.write(expression)
            raise
        self.write(f"{self._bind(value, name)} = {expression}")
        return value

    def call(self, function, *args, **options):
        """`let` for a call of `ng.function`."""
        slots = ["{}"] * len(args) + [key + "={}" for key in options]
        return self.let(f"ng.{function}({', '.join(slots)})", *args, *options.values())

    def function(self, body):
        """A function for a loop or a branch. Its `def` is written when the library calls it."""

        def written(*args):
            outside = self.indent, dict(self.visible)
            names = [self._bind(arg, f"v{next(self.numbers)}") for arg in args]
            self.write(f"def {name}({', '.join(names)}):")
            self.indent += "    "
            try:
                for arg in args:
                    if isinstance(arg, tuple):
                        self.let("{}", arg)
                result = body(*args)
                self.write(f"return {self.text(result)}")
                return result
            finally:
                self.indent, self.visible = outside

        name = self._bind(written, f"f{next(self.numbers)}")
        return written

    def write(self, line):
        self.lines.append(self.indent + line)

    def text(self, part):
        """An expression for `part`, from the names that are visible here."""
        for name, value in reversed(self.visible.items()):
            if value is part:
                return name
        match part:
            case ng.Axis():
                return self._axis(part)
            case ng.Axes() | list():
                return f"[{', '.join(map(self.text, part))}]"
            case tuple():
                return f"({', '.join(map(self.text, part))}{',' * (len(part) == 1)})"
            case dict():
                pairs = (f"{self.text(key)}: {self.text(x)}" for key, x in part.items())
                return f"{{{', '.join(pairs)}}}"
            case np.dtype():
                return repr(part.name)
            case None | int() | float() | str() | slice():
                return repr(part)
        raise LookupError(f"the script has no name for {part!r}")

    def _axis(self, axis):
        """Slices and joins give axes lengths of their own, so some are only found on an op."""
        named = [(name, x) for name, x in self.visible.items() if isinstance(x, ng.Axis)]
        ops = [(name, x) for name, x in self.visible.items() if isinstance(x, ng.Op)]
        on_ops = ((f"{name}.axes[{k}]", a) for name, op in ops for k, a in enumerate(op.axes))
        for text, other in itertools.chain(named, on_ops):
            if other == axis and other.extent is axis.extent:
                return text
        raise LookupError(f"the script has no name for {axis!r}")

    def _bind(self, value, name=None):
        if name is None and isinstance(value, tuple | list):
            names = [x.name if isinstance(x, ng.Axis) else None for x in value]
            return f"({', '.join(map(self._bind, value, names))},)"
        name = name or f"v{next(self.numbers)}"
        self.namespace[name] = self.visible[name] = value
        return name
