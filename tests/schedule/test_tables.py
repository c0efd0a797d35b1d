"""Every table over primitives is complete, so that a new one cannot be overlooked."""

import inspect
import re
import typing

import pytest

from axgraph import graph
from axgraph.codegen.cpu.schedule import OPAQUE_STEPS
from axgraph.ir import dimensions, interpreter, nodes
from axgraph.lowering import lower, rules
from axgraph.passes.scans import batching
from axgraph.plan import interpreter as plan_interpreter
from axgraph.plan import layout, steps, work
from axgraph.transformers.hetr import split


def kinds(module, base):
    found = (x for x in vars(module).values() if isinstance(x, type))
    return {x for x in found if issubclass(x, base) and x is not base}


def named_in(code, prefix):
    return set(re.findall(rf"\b{prefix}\.([A-Z]\w+)", inspect.getsource(code)))


NODES = kinds(nodes, nodes.Node)
GIVEN = {nodes.Input, nodes.State, nodes.Parameter}


def test_lowering_knows_every_op():
    never_lowered = {graph.ComputationOp, graph.Recomputable, graph.Parameter}
    by_their_producers = {graph.Result, graph.CallResult}
    without_value = {graph.DoAll, graph.Storage}
    by_the_walk = {
        getattr(graph, name, None) for name in named_in(inspect.getmodule(lower), "graph")
    }
    known = {*rules.RULES, *by_the_walk, *by_their_producers, *never_lowered, *without_value}
    assert kinds(graph, graph.Op) <= known


def test_every_op_can_be_rebuilt():
    leaves = {graph.Storage, graph.Parameter, graph.Result, graph.ComputationOp}
    assert {x for x in kinds(graph, graph.Op) if x.rebuilt is graph.Op.rebuilt} == leaves


def test_the_interpreter_knows_every_node():
    assert NODES - set(interpreter.RULES) == {*GIVEN, nodes.Collective}


@pytest.mark.parametrize(
    ("code", "not_met"),
    [
        (dimensions.links, set()),
        (layout, {nodes.Parameter}),
        (work.Breakdown._add_work, set()),
        (batching, {*GIVEN, nodes.Constant, nodes.Iota}),
        (split, {nodes.Collective}),
    ],
    ids=["dimensions", "layout", "planner", "batching", "hetr"],
)
def test_a_match_has_a_case_for_every_node_and_refuses_others(code, not_met):
    assert {kind.__name__ for kind in NODES - not_met} <= named_in(code, "nodes")
    assert "raise NotImplementedError" in inspect.getsource(code)


def test_every_step_is_interpreted_and_launched():
    opaque = kinds(steps, steps.Opaque)
    assert {*OPAQUE_STEPS, steps.CustomCall} == opaque
    others = set(typing.get_args(steps.Step)) - {steps.Opaque}
    assert set(plan_interpreter.RULES) == others | opaque - {steps.Exchange, steps.Await}
