"""Training logs: one JSON object a line, each with its "step" and some named numbers."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from axgraph.extras import require
from axgraph.graph.names import printable
from axgraph.support.files import PathLike, expanded, growing, naming, write_whole

COUNTERS = ("step", "epoch")
_MOST_MARKERS = 40


class LogWriter:
    """Writes a log, as `fit` does, for a loop of your own. With no `path` it does nothing.

    An existing file is replaced, unless `append` is set. A write that fails leaves no part of its
    line, and appending drops the part of one that a killed process left.
    """

    def __init__(self, path: PathLike | None, *, append: bool = False) -> None:
        if path is not None and append and expanded(path).is_file():
            with naming(path):
                _end_last_line(expanded(path))
        self._file = None if path is None else growing(path, append)

    def write(self, record: Mapping[str, Any]) -> None:
        """Add a line, which readers see at once. `plot_log` needs a "step" in it."""
        if self._file is None:
            return
        line, written = f"{json.dumps(_plain(record))}\n".encode(), 0
        try:
            with naming(self._file.name):
                while written < len(line):  # a disk that fills up takes a part first
                    written += self._file.write(line[written:])
        except OSError:
            with contextlib.suppress(OSError):  # a pipe takes nothing back
                self._file.truncate(self._file.seek(-written, os.SEEK_END))
            raise

    def close(self) -> None:
        """Close the file."""
        if self._file is not None:
            with naming(self._file.name):
                self._file.close()


def _end_last_line(path: PathLike) -> None:
    with open(path, "r+b") as file:
        last = b"".join(deque(file, maxlen=1))
        if not last or last.endswith(b"\n"):
            return
        if last.startswith(b"{") and _record(last) is None:
            file.truncate(file.tell() - len(last))
        else:
            file.write(b"\n")


def _record(line: str | bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _plain(value: Any) -> Any:
    """`value` as strict JSON has it, in which NaN and the infinities become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_log(path: PathLike) -> list[dict[str, Any]]:
    """The records of a JSON Lines log. A last line that is still being written is left out."""
    records = []
    with open(expanded(path), encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if (record := _record(line)) is not None:
                records.append(record)
            elif line.strip() and line.endswith("\n"):
                raise ValueError(f"line {number} of the log {os.fspath(path)!r} is no JSON object")
    return records


def plot_log(log: PathLike | Iterable[Mapping[str, Any]], path: PathLike | None = None) -> Any:
    """A matplotlib figure of a log file, or of a list of records, saved to `path` if that is given.

    Each quantity is drawn against the step. Those that end alike, such as "train/loss" and
    "eval/loss", share a panel.
    """
    figures = require("matplotlib.figure", "plot", "plot_log")
    panels = _panels(read_log(log) if isinstance(log, str | os.PathLike) else log)
    if not panels:
        raise ValueError("the log has no numbers to plot")
    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = figures.Figure(figsize=(4.4 * columns, 3.2 * rows), layout="constrained")
    for position, (title, curves) in enumerate(panels.items(), 1):
        panel = figure.add_subplot(rows, columns, position)
        lines = [
            panel.plot(*zip(*points, strict=True), ".-" if len(points) <= _MOST_MARKERS else "-")[0]
            for points in curves.values()
        ]
        panel.set_title(printable(title), parse_math=False)
        panel.set_xlabel("step")
        panel.grid(alpha=0.3)
        for text, key in zip(
            panel.legend(lines, ["?"] * len(lines)).get_texts(), curves, strict=True
        ):
            text.set(text=printable(key), parse_math=False)  # `legend` reads "$" and "_" as markup
    if isinstance(path, str | os.PathLike):
        _save(figure, path)
    elif path is not None:
        figure.savefig(path)
    return figure


def _save(figure: Any, path: PathLike) -> None:
    """As `savefig`, which would empty an older picture before it has written the new one."""
    if not (kind := Path(path).suffix.removeprefix(".")):
        kind = figure.canvas.get_default_filetype()
        path = f"{os.fspath(path).rstrip('.')}.{kind}"
    picture = io.BytesIO()
    figure.savefig(picture, format=kind)
    write_whole(path, picture.getvalue())


def _panels(records: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, list[Any]]]:
    panels: dict[str, dict[str, list[Any]]] = {}
    for record in records:
        for key, value in record.items():
            if "step" in record and key not in COUNTERS and isinstance(value, int | float | None):
                curve = panels.setdefault(key.rpartition("/")[2], {}).setdefault(key, [])
                curve.append((record["step"], math.nan if value is None else value))
    return panels
