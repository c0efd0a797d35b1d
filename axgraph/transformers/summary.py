"""Where a call's time is estimated to go, and what the compiler could not do about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from axgraph.errors import Location
from axgraph.ir.remarks import Declined, Missed
from axgraph.plan import explain
from axgraph.plan.steps import Kernel, Opaque

_MOST_KERNELS, _MOST_LINES = 5, 3
_NEGLIGIBLE = 0.02  # of the time
_ALWAYS_SHOWN = "python", "tiling"  # whose cost an estimate of time does not tell


class Remark(NamedTuple):
    """Something that the compiler wanted to do for speed or memory, and could not.

    Attributes:
        kind: A short, fixed word for what that was.
        location: The user's line, or None.
        reason: Why it could not.
        cost: The estimated share of the call's time, from 0 to 1, of the work that went without.
    """

    kind: str
    location: Location | None
    reason: str
    cost: float

    def __str__(self) -> str:
        return f"{self.cost:4.0%}  {self.kind}: {self.reason}: {_at([self.location])}"


class Estimate(NamedTuple):
    """Some of the time of the work `key`, in any unit."""

    key: Hashable
    title: str
    origins: tuple[Any, ...]
    time: float
    missed: Missed | None = None


def of_step(step: Kernel | Opaque, time: float, missed: Missed | None = None) -> Estimate:
    if isinstance(step, Kernel):
        missed = _hindrance(step) or missed
    return Estimate(step, explain.title(step, with_names=True), step.origins, time, missed)


def _hindrance(kernel: Kernel) -> Missed | None:
    """What is slow on every target."""
    dtypes = {access.buffer.dtype for access in kernel.accesses if access.buffer is not None}
    if any(dtype.name in ("float16", "bfloat16") for dtype in dtypes):
        return Missed("dtype", "16-bit floats are converted, and computed with in float32")
    is_matmul = any(getattr(op, "kind", "") in ("dot", "conv") for op in kernel.origins)
    if is_matmul and kernel.matmul is None and kernel.reductions:
        if kernel.code[kernel.reductions[0].value].dtype.kind != "f":
            return Missed("matmul", "a product of integers is a plain loop")
        return Missed("matmul", "a product with a single row, column or channel is a plain loop")
    return None


def shares_of(estimates: Iterable[Estimate]) -> list[Estimate]:
    """One for each piece of work, whose `time` is its share of the whole; the largest first."""
    merged: dict[Hashable, Estimate] = {}
    for x in estimates:
        so_far = merged.get(x.key, x._replace(time=0))
        merged[x.key] = so_far._replace(time=so_far.time + x.time, missed=so_far.missed or x.missed)
    total = sum(x.time for x in merged.values()) or 1
    return sorted((x._replace(time=x.time / total) for x in merged.values()), key=lambda x: -x.time)


def remarks(shares: Sequence[Estimate], declined: Iterable[Declined]) -> list[Remark]:
    """One for each reason and line, the costliest first."""
    work_for: dict[int, set[int]] = {}  # by the id of an op, positions in `shares`
    affected: dict[tuple[str, Any, str], set[int]] = {}
    for k, x in enumerate(shares):
        for op in x.origins:
            work_for.setdefault(id(op), set()).add(k)
        if x.missed:
            affected.setdefault((x.missed.kind, _line(x.origins), x.missed.reason), set()).add(k)
    for kind, reason, origins in declined:
        work = (work_for.get(id(op), ()) for op in origins)
        affected.setdefault((kind, _line(origins), reason), set()).update(*work)
    found = [
        Remark(*key, min(sum(shares[k].time for k in work), 1.0)) for key, work in affected.items()
    ]
    return sorted(found, key=lambda remark: -remark.cost)


def lines(shares: Sequence[Estimate], found: Iterable[Remark]) -> Iterator[str]:
    """What `explain()` begins with."""
    costs, places = Counter[Any](), dict[Any, list[Any]]()
    for kind, location, reason, cost in found:
        costs[kind, reason] += cost  # type: ignore[assignment]
        places.setdefault((kind, reason), []).append(location)
    slow = [
        f"  {min(cost, 1):4.0%}  {reason}: {_at(places[kind, reason])}"
        for (kind, reason), cost in costs.most_common()
        if cost >= _NEGLIGIBLE or kind in _ALWAYS_SHOWN
    ]
    yield from ["off the fast path:", *slow] if slow else ["nothing much is off the fast path"]
    yield "most of the estimated time:" if shares else "there is nothing to compute"
    for x in shares[:_MOST_KERNELS]:
        place = _at(op.location for op in x.origins if op is not None)
        yield f"  {x.time:4.0%}  {x.title}: {place}"
    yield ""


def _line(origins: Iterable[Any]) -> Location | None:
    return next((op.location for op in origins if op is not None), None)


def _at(locations: Iterable[Location | None]) -> str:
    found = list(dict.fromkeys(str(x) for x in locations if x is not None))
    more = f" and {len(found) - _MOST_LINES} more" * (len(found) > _MOST_LINES)
    return f"at {', '.join(found[:_MOST_LINES])}{more}" if found else "no line of yours"
