"""Where in the user's program something was made, in a form that outlasts edits elsewhere."""

from __future__ import annotations

import base64
import dis
import functools
import hashlib
import itertools
import sys
from collections import defaultdict
from types import CodeType, FrameType
from typing import NamedTuple

_MOST_LINES = 6
_serials = itertools.count()


class Origin(NamedTuple):
    """`serial` grows with time. `lines` has a digest of each running line, the innermost first.

    `statement` is the digest of the running line at the top level of the file or notebook cell.
    `run` differs each time that this is compiled, as it is whenever a cell runs.
    """

    serial: int
    lines: tuple[str, ...]
    statement: str = ""
    run: int = 0

    @classmethod
    def here(cls) -> Origin:
        """The user's running lines, out to the top level of their file or notebook cell."""
        lines: list[str] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package not in ("axgraph", "contextlib"):
                code = frame.f_code
                if len(lines) < _MOST_LINES or code.co_name == "<module>":
                    lines.append(_line_digests(code).get(frame.f_lineno, digest()))
                if code.co_name == "<module>":
                    run = _number_of(id(code), code)
                    return cls(next(_serials), tuple(lines[:_MOST_LINES]), lines[-1], run)
            frame = frame.f_back
        return cls(next(_serials), tuple(lines))


def digest(*parts: object) -> str:
    """A short stand-in for `parts`, which is the same in every process."""
    return base64.b64encode(hashlib.sha256(ascii(parts).encode()).digest())[:6].decode()


@functools.lru_cache(maxsize=256)
def _number_of(identity: int, code: CodeType) -> int:
    """The cache keeps `code`, so that no other takes its `identity`."""
    return next(_serials)


@functools.lru_cache(maxsize=256)
def _line_digests(code: CodeType) -> dict[int | None, str]:
    """For each line, a digest of its names and literals.

    They come from the running code, because its file may be missing or have been edited since.
    """
    words = defaultdict(list)
    named = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hasconst}
    for instruction in dis.get_instructions(code):
        if instruction.opcode in named and instruction.positions is not None:
            value = instruction.argval
            for word in value if isinstance(value, tuple) else [value]:
                if isinstance(word, str | float) or (isinstance(word, int) and abs(word) < 2**64):
                    words[instruction.positions.lineno].append(word)
    return {line: digest(*found) for line, found in words.items()}
