"""The custom call: an opaque function of some axes, in a loop over the others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from axgraph.axes import Axes
from axgraph.graph.dtypes import is_complex
from axgraph.graph.matching import shared, tied
from axgraph.graph.op import Op
from axgraph.graph.real_only import refusal
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import Result
from axgraph.ir.calls import CustomFunction
from axgraph.lengths import Length


class Call(Op):
    """Apply `function` at each position of the `looped` axes: the operands' all but their `cores`.

    `cores` has the axes that the function gets of each operand, and `output_cores` those that it
    gives, in its order. `kind` is its name.
    """

    has_value = False

    def __init__(
        self,
        function: CustomFunction,
        operands: Sequence[Op],
        cores: Sequence[Axes],
        output_cores: Sequence[Axes],
    ) -> None:
        if any(map(is_complex, (*function.input_dtypes, *function.output_dtypes))):
            raise refusal(function.name)
        axes, ties = Axes(), []
        for x in operands:
            ties += tied(function.name, shared(axes, x.axes), operands)
            axes |= x.axes
        super().__init__(operands, ties=ties)
        self.kind, self.function, self.cores, self.output_cores = (
            function.name,
            function,
            cores,
            output_cores,
        )
        self.operand_axes, self.looped = axes, axes - [a for core in cores for a in core]

    def extents(self) -> Iterable[Length]:
        return [axis.extent for core in self.output_cores for axis in core]

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        cores, outputs = ([*map(r.axes, group)] for group in (self.cores, self.output_cores))
        return Call(self.function, args, cores, outputs)


class CallResult(Result):
    """The output at `position`. Its axes are in the operands' order, with new ones last."""

    def __init__(self, call: Call, position: int) -> None:
        own = call.looped + call.output_cores[position]
        axes = Axes([own[own.index(axis)] for axis in (call.operand_axes & own) | own])
        super().__init__(call, axes, call.function.output_dtypes[position])
        self.call, self.position = call, position

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        assert isinstance(args[0], Call)
        return CallResult(args[0], self.position)
