"""Lets `pickle` find what version 0.1.0 stored under `axgraph.legacy`. Nothing else imports it."""

import importlib
import sys

_MOVED = {
    "layers": "axgraph.ngraph.layers",
    "logging": "axgraph.ngraph.logging",
    "ops": "axgraph.ngraph.ops",
    "paths": "axgraph.ngraph.paths",
    "reductions": "axgraph.ops.reductions",
    "saver": "axgraph.ngraph.saver",
}

sys.modules.update(
    {f"{__name__}.{old}": importlib.import_module(new) for old, new in _MOVED.items()}
)
