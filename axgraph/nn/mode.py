"""Whether layers build their graphs for inference, in this thread or task."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from axgraph.nn.inference import note_dependence


@dataclass
class _Block:
    """A `with` block. It ends in place, for every context that has inherited it, in any order."""

    is_inference: bool
    is_open: bool = True


_BLOCKS: ContextVar[tuple[_Block, ...]] = ContextVar("axgraph_inference", default=())


@dataclass
class InferenceMode:
    """A class attribute that reads as the innermost `mode_block` says, or else as `default`."""

    default: bool = False

    def __get__(self, instance: object, owner: type | None = None) -> bool:
        note_dependence()
        return self.is_on()

    def is_on(self) -> bool:
        blocks = (block for block in reversed(_BLOCKS.get()) if block.is_open)
        return next((block.is_inference for block in blocks), self.default)


def is_inference(owner: type, attribute: str) -> bool:
    """The mode that `owner` has as `attribute`, without making a layer's call depend on it."""
    mode = vars(owner)[attribute]
    if isinstance(mode, InferenceMode):
        return mode.is_on()
    if not any(block.is_open for block in _BLOCKS.get()):  # so that layers' looks are seen again
        setattr(owner, attribute, InferenceMode(mode))
    return bool(mode)


@contextmanager
def mode_block(owner: type, attribute: str, is_inference: bool) -> Iterator[None]:
    """Set the `InferenceMode` that `owner` has as `attribute`.

    Assigning to the attribute replaces it with a plain value, for all threads. Such a value from
    before the block becomes the default; one from within it lasts until the block ends.
    """
    mode = vars(owner)[attribute]
    if not isinstance(mode, InferenceMode):
        mode = InferenceMode(mode)
        setattr(owner, attribute, mode)
    block = _Block(is_inference)
    _BLOCKS.set((*(outer for outer in _BLOCKS.get() if outer.is_open), block))
    try:
        yield
    finally:
        block.is_open = False
        if not isinstance(vars(owner)[attribute], InferenceMode):
            setattr(owner, attribute, mode)
