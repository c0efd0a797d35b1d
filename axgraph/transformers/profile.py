"""Where a computation's time goes, as a table and as a trace."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from axgraph.support.files import write_whole
from axgraph.transformers.backend import Timing


class Profile:
    """The result of `Computation.profile`. Print it for a table, slowest kernel first.

    Attributes:
        kernels: In running order, each kernel's `kernel` (its name), `origins` (the user's ops),
            `launches`, `seconds` (the median over the calls) and `flops`.
        seconds: Their total time.
    """

    def __init__(self, runs: Sequence[Sequence[Timing]]) -> None:
        self.kernels = [
            same[0]._replace(seconds=float(np.median([timing.seconds for timing in same])))
            for same in zip(*runs, strict=True)
        ]
        self.seconds = sum(timing.seconds for timing in self.kernels)

    def table(self, rows: int | None = None) -> str:
        """The `rows` slowest kernels, or all, with the lines of the user's code that they serve."""
        slowest = sorted(self.kernels, key=lambda timing: -timing.seconds)[:rows]
        width = max(len(name) for name in ["kernel", *(timing.kernel for timing in slowest)])
        lines = [f"{'µs':>10} {'share':>6} {'GFLOP/s':>8} {'launches':>8}  {'kernel':{width}}  for"]
        for timing in slowest:
            share = timing.seconds / self.seconds if self.seconds else 0.0
            lines.append(
                f"{timing.seconds * 1e6:10.1f} {share:6.1%} {_gflops(timing):8.1f} "
                f"{timing.launches:8}  {timing.kernel:{width}}  {'; '.join(_lines(timing))}"
            )
        return "\n".join([*lines, f"{self.seconds * 1e6:10.1f} in {len(self.kernels)} kernels"])

    def trace(self) -> dict[str, Any]:
        """The kernels, laid end to end, in the trace event format of Chrome and Perfetto."""
        events, now = [], 0.0
        for timing in self.kernels:
            facts = {"for": _lines(timing), "launches": timing.launches, "GFLOP/s": _gflops(timing)}
            span = {"ph": "X", "pid": 0, "tid": 0, "ts": now, "dur": timing.seconds * 1e6}
            events.append({"name": timing.kernel, **span, "args": facts})
            now += timing.seconds * 1e6
        return {"traceEvents": events}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write `trace()` as a JSON file."""
        import json

        write_whole(path, json.dumps(self.trace()).encode())

    def __repr__(self) -> str:
        return self.table()


def _gflops(timing: Timing) -> float:
    return timing.flops / timing.seconds / 1e9 if timing.seconds else 0.0


def _lines(timing: Timing) -> list[str]:
    """Each of the user's lines that a kernel serves, with the kinds of op made there."""
    kinds: dict[str, dict[str, None]] = {}
    for op in timing.origins:
        if op is not None:
            kinds.setdefault(str(op.location), {})[op.kind] = None
    return [f"{line} ({', '.join(found)})" for line, found in kinds.items()]
