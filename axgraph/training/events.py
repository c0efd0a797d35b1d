"""A log's numbers as one of TensorBoard's event files."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from axgraph.extras import require
from axgraph.graph.names import encodable
from axgraph.support.files import PathLike, expanded, growing, naming
from axgraph.training.logs import COUNTERS


class EventWriter:
    """Begins a new file in `folder`, which makes TensorBoard hide all steps of the older ones.

    It writes at once and in this thread, so that a full disk is the caller's error.
    """

    def __init__(self, folder: PathLike) -> None:
        self._protocol, records = (
            require(f"tensorboard.{name}", "tensorboard", "fit(tensorboard=...)")
            for name in ("compat.proto.event_pb2", "summary.writer.record_writer")
        )
        # TensorBoard reads a folder's files in the order of their names.
        seconds, rest = divmod(time.time_ns(), 10**9)
        self._path = expanded(folder) / f"events.out.tfevents.{seconds}.{rest:09}.axgraph"
        self._records = records.RecordWriter(growing(self._path, append=True))
        self._add(file_version="brain.Event:2")
        self._add(step=0, session_log={"status": self._protocol.SessionLog.START})

    def write(self, record: Mapping[str, Any]) -> None:
        numbers = {key: x for key, x in record.items() if key not in COUNTERS}
        values = [{"tag": encodable(key), "simple_value": x} for key, x in numbers.items()]
        self._add(step=record["step"], summary={"value": values})

    def _add(self, **fields: Any) -> None:
        event = self._protocol.Event(wall_time=time.time(), **fields)
        with naming(self._path):
            self._records.write(event.SerializeToString())

    def close(self) -> None:
        self._records.close()
