"""The functions that users build graphs with, by subject. `axgraph` exports the public ones."""

from axgraph.graph.operators import IMPLEMENTATIONS
from axgraph.ops import complex_functions, elementwise, logic, reductions, slicing

IMPLEMENTATIONS.update(
    {
        function.__name__: function
        for function in (
            complex_functions.apply_complex,
            complex_functions.complex_prod,
            elementwise.negative,
            elementwise.absolute,
            elementwise.add,
            elementwise.subtract,
            elementwise.multiply,
            elementwise.divide,
            elementwise.floordivide,
            elementwise.mod,
            elementwise.power,
            elementwise.less,
            elementwise.less_equal,
            elementwise.greater,
            elementwise.greater_equal,
            logic.compare_equal,
            logic.compare_not_equal,
            logic.logical_and,
            logic.logical_or,
            logic.logical_xor,
            logic.logical_not,
            reductions.max,
            reductions.mean,
            reductions.min,
            reductions.sum,
            slicing.index,
        )
    }
)
