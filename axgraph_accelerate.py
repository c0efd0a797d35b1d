"""Let `transformers`' `Trainer` take `torch_compile_backend="axgraph"`.

It hands that name to `accelerate`, which knows a fixed list of back ends and refuses any other
before PyTorch is asked. So when that list is defined, ours is added to it.

PyTorch calls `watch` whenever it is imported, by an entry point. That must cost next to nothing,
which is why this module lies outside the package, and imports neither it nor `accelerate`.
"""

from __future__ import annotations

import importlib.util
import sys
from functools import partial
from typing import Any

_HOME_OF_THE_LIST = "accelerate.utils.dataclasses"


def watch() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Finds that one module in the usual way, and extends it once it has run."""

    _has_found = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _HOME_OF_THE_LIST or self._has_found:
            return None
        self._has_found = True
        spec: Any = importlib.util.find_spec(name)
        if spec is not None:
            spec.loader.exec_module = partial(_run_and_extend, spec.loader.exec_module)
        return spec


def _run_and_extend(run: Any, module: Any) -> None:
    run(module)
    if hasattr(module, "DynamoBackend") and hasattr(module, "BaseEnum"):
        members = {x.name: x.value for x in module.DynamoBackend} | {"AXGRAPH": "AXGRAPH"}
        extended = module.BaseEnum("DynamoBackend", members, module=module.__name__, type=str)
        module.DynamoBackend = extended
