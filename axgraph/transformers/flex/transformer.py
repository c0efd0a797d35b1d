"""The `flex` transformer: `Flex` in front of the CPU's back end."""

from __future__ import annotations

from typing import Any

from axgraph.codegen.llvm import machine
from axgraph.target import Target
from axgraph.transformers.backend import Backend
from axgraph.transformers.cpu.transformer import CPUBackend, CPUTransformer
from axgraph.transformers.flex.records import FlexRecord, Recorder
from axgraph.transformers.flex.rewriter import Flex


class FlexTransformer(CPUTransformer):
    """Simulates flex16+5: every float tensor is int16 values times one power-of-two scale.

    Autoflex predicts each scale from the tensor's recent maxima, so a sudden jump saturates. Ops
    made under `ng.metadata(flex=False)` keep their floats. `set_value` writes host data, at the
    predicted scale. The other options are those of "cpu".

    Args:
        fixed_point: Hold every scale at 2⁻⁸.
        flex_verbose: Report each change of a scale, and each overflow, to the logger
            "axgraph.flex", or on standard error if logging is not set up.
        collect_flex_data: Keep every write's scale and maximum for `flex_data`.
    """

    transformer_name = "flex"

    def __init__(
        self,
        *,
        fixed_point: bool = False,
        flex_verbose: bool = False,
        collect_flex_data: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if self._factors is not None:
            raise ValueError(
                f"flex has a number format of its own, so no precision={self.precision!r}"
            )
        self.fixed_point = bool(fixed_point)
        self.flex_verbose = bool(flex_verbose)
        self.collect_flex_data = bool(collect_flex_data)
        self._recorder = Recorder(self.collect_flex_data, self.flex_verbose)
        self._put_in_front(Flex, self._recorder, self.fixed_point)

    @property
    def flex_data(self) -> dict[str, FlexRecord]:
        """Each written tensor's record so far, by its op's name. Needs `collect_flex_data`."""
        with self._lock:
            return self._recorder.records()

    def _make_backend(self) -> Backend:
        # A product's kernel cannot find maxima, so what is fused with it would all be stored.
        return CPUBackend(Target(machine.current(), self.threads, winograd=False, epilogues=False))
