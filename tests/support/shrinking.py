"""Make the script of a failing random program short.

    PYTHONPATH=tests/support python tests/support/shrinking.py failing.py

It prints the shortest script that it finds to fail in the same way.
"""

import ast
import copy
import multiprocessing
import os
import re
import sys
import traceback
import warnings
from pathlib import Path

_SECONDS = 120


def failure(source):
    """How `source` fails, or None. It runs in a process of its own, since it may crash or hang."""
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def run():
        warnings.simplefilter("ignore")
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        try:
            exec(source, {})
            answers.put(None)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-2:]
            answers.put((type(error).__name__, *(frame.name for frame in frames)))

    process = context.Process(target=run)
    process.start()
    process.join(_SECONDS)
    process.kill()
    process.join()
    return ("exit", process.exitcode) if answers.empty() else answers.get()


def shrunk(source, failure=failure):
    """Keep each edit after which the script still has its `failure`, until none is left."""
    wanted, tree, tried = failure(source), ast.parse(source), set()
    if wanted is None:
        raise ValueError("the script does not fail")
    progress = True
    while progress:
        progress = False
        for edits in _EDITS:
            while better := _first_failing(edits, tree, tried, lambda s: failure(s) == wanted):
                tree, progress = better, True
    return ast.unparse(tree) + "\n"


def _first_failing(edits, tree, tried, still_fails):
    for edited in edits(tree):
        source = ast.unparse(_without_unused_lines(edited))
        if source not in tried:
            tried.add(source)
            if still_fails(source):
                return ast.parse(source)
    return None


def _names(node, context):
    names = (x for x in ast.walk(node) if isinstance(x, ast.Name))
    return list(dict.fromkeys(x.id for x in names if isinstance(x.ctx, context)))


def _without_unused_lines(tree):
    def is_needed(line):
        if isinstance(line, ast.Assign):
            return not used.isdisjoint(_names(line, ast.Store))
        return not isinstance(line, ast.FunctionDef) or line.name in used

    before = None
    while (used := set(_names(tree, ast.Load))) != before:
        before = used
        for block in ast.walk(tree):
            if isinstance(block, ast.Module | ast.FunctionDef):
                block.body = list(filter(is_needed, block.body))
    return tree


def _lines(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]


def _value(tree, name):
    return next((line.value for line in _lines(tree) if _names(line, ast.Store) == [name]), None)


def _with(tree, node, field, value):
    """A copy of `tree` in which `node` has another value in one field."""
    before = getattr(node, field)
    setattr(node, field, value)
    edited = copy.deepcopy(tree)
    setattr(node, field, before)
    return edited


def _with_fewer(tree, node):
    """Copies of `tree` in which the list `node` has only its first element, or lacks one."""
    if isinstance(node, ast.List) and len(node.elts) > 1:
        for one in node.elts:
            yield _with(tree, node, "elts", [one])
        for one in node.elts:
            yield _with(tree, node, "elts", [x for x in node.elts if x is not one])


def _as_it_is(tree):
    yield copy.deepcopy(tree)


def _fewer_results(tree):
    computations = _value(tree, "computations")
    for node in [computations, _value(tree, "results"), *getattr(computations, "elts", ())]:
        yield from _with_fewer(tree, node)


def _one_result(tree):
    """An earlier value in place of all the results."""
    if results := _value(tree, "results"):
        for line in tree.body:
            for name in _names(line, ast.Store) if isinstance(line, ast.Assign) else ():
                if name.startswith("v"):
                    yield _with(tree, results, "elts", [ast.Name(name, ast.Load())])


def _bypassed(tree):
    """One of a line's operands in place of its value."""
    for line in reversed(_lines(tree)):
        if isinstance(line.targets[0], ast.Name) and line.targets[0].id.startswith("v"):
            operands = [name for name in _names(line, ast.Load) if name.startswith("v")]
            for name in operands:
                yield _renamed(copy.deepcopy(tree), line.targets[0].id, name)


def _renamed(tree, old, new):
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == old and isinstance(node.ctx, ast.Load):
            node.id = new
    return tree


def _fewer_calls(tree):
    yield from _with_fewer(tree, _value(tree, "calls"))


def _shorter(tree):
    """Smaller lengths, for the program's first axes and in its calls."""
    heading = next(line for line in _lines(tree) if "make_axes" in ast.unparse(line))
    for line in filter(None, [heading, _value(tree, "calls")]):
        for node in ast.walk(line):
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                for length in (2, 3, node.value // 2):
                    if 1 < length < node.value:
                        yield _with(tree, node, "value", length)


def _plain_axes(tree):
    """A first axis in place of `v7.axes[1]`, which keeps all the lines that lead to `v7`."""
    source = ast.unparse(tree)
    for found in dict.fromkeys(re.findall(r"\bv\d+\.axes\[\d\]", source)):
        for name in "NABCD":
            yield ast.parse(source.replace(found, name))


_EDITS = (_as_it_is, _fewer_results, _one_result, _fewer_calls, _bypassed, _plain_axes, _shorter)

if __name__ == "__main__":
    print(shrunk(Path(sys.argv[1]).read_text()))
