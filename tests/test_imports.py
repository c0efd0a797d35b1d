"""How the package's files import each other, and that importing them changes nothing."""

import json
import re
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import axgraph as ng
from axgraph.ops import reductions


def test_no_two_files_import_each_other():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("axgraph", exclude_type_checking_imports=False, cache_dir=None)
    edges = {(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)}
    assert ("axgraph", "axgraph.transformers.evaluation") in edges  # one under TYPE_CHECKING
    assert sorted((a, b) for a, b in edges if a < b and (b, a) in edges) == []


IMPORTING = """
import atexit, gc, importlib, json, logging, os, pkgutil, random, signal, sys, threading, warnings
import numpy as np

changes = []

def watch(module, name):
    usual = getattr(module, name)
    def noted(*args, **kwargs):  # other libraries have hooks of their own
        if (caller := sys._getframe(1).f_globals.get("__name__", "")).startswith("axgraph"):
            changes.append(f"{caller} calls {name}")
        return usual(*args, **kwargs)
    setattr(module, name, noted)

watch(atexit, "register")
watch(os, "register_at_fork")
watch(warnings, "filterwarnings")
watch(warnings, "simplefilter")
watch(logging.Logger, "setLevel")
watch(logging.Logger, "addHandler")

def process():
    return {
        "environment": dict(os.environ),
        "random": (random.getstate(), [np.asarray(x).tolist() for x in np.random.get_state()]),
        "hooks": (sys.excepthook, threading.excepthook, sys.unraisablehook),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "threads": threading.enumerate(),
        "settings": (np.geterr(), np.get_printoptions(), gc.isenabled(), sys.getrecursionlimit()),
        "path": list(sys.path),
        "mpi": "mpi4py.MPI" in sys.modules,
    }

before = process()
import axgraph
for module in pkgutil.walk_packages(axgraph.__path__, "axgraph."):
    if ".gpu.cuda." not in module.name:  # numba-cuda is loaded when a device is first wanted
        importlib.import_module(module.name)
changes += [key for key, value in process().items() if value != before[key]]
print(json.dumps(changes))
"""


@pytest.mark.slow
def test_importing_changes_nothing_in_the_process():
    output = subprocess.check_output([sys.executable, "-c", IMPORTING], text=True)
    assert json.loads(output) == []


def test_the_main_code_uses_none_of_ngraphs_names():
    """`lint-imports` cannot see those that are reached through `import axgraph as ng`."""
    facade = Path(ng.__file__).read_text("utf-8")
    names = re.search(r"ngraph\.ops import \((.*?)\)", facade, re.S)[1].replace(",", " ").split()
    assert {"ctc", "map_roles", "ConcatOp"} <= set(names)
    use = re.compile(rf"\bng\.({'|'.join(names)})\b")
    files = Path(ng.__file__).parent.rglob("*.py")
    assert [path for path in files if use.search(path.read_text("utf-8"))] == []


def test_the_reductions_are_the_main_codes_own():
    assert ng.sum is reductions.sum and ng.argmax is reductions.argmax
