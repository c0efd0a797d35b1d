"""The topological sort, for graphs of any kind: ops, nodes, lengths."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

T = TypeVar("T")

_ARGS = attrgetter("args")


class Roots(tuple[T, ...]):
    """Roots that are sorted only once. Most passes leave most of a program's scopes as they are."""

    @cached_property
    def order(self) -> list[T]:
        return ordered(iter(self))


def ordered(roots: Iterable[T], operands: Callable[[Any], Iterable[T]] = _ARGS) -> list[T]:
    """All that `roots` reach through `operands`, each after its own operands.

    This is the post-order of a depth-first search that takes roots and operands from left to
    right. `operands` is called once for each vertex, and an edge that closes a cycle is ignored.
    The body of a loop is no operand, so by default it is not entered.
    """
    if type(roots) is Roots and operands is _ARGS:
        return roots.order.copy()
    order: list[T] = []
    seen: set[T] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(operands(root)))]
        while stack:
            vertex, pending = stack[-1]
            for operand in pending:
                if operand not in seen:
                    seen.add(operand)
                    stack.append((operand, iter(operands(operand))))
                    break
            else:
                order.append(vertex)
                stack.pop()
    return order
