"""The compiler as one function over plain data: `compile(program, target) -> artifact`. Internal.

| Module     | Job                                                              |
|------------|------------------------------------------------------------------|
| `pipeline` | every step from a program to an artifact, in order               |
| `artifact` | what comes out, which the runtime loads and `export` writes      |
| `entries`  | cuts a program into a forward and a backward call                |
| `cache`    | keeps artifacts, in the process and on disk, by their program    |
| `records`  | writes an artifact as bytes, and reads it back                   |
"""

from axgraph.compiler.artifact import Artifact
from axgraph.compiler.cache import compile, compile_entries, with_layouts

__all__ = ["Artifact", "compile", "compile_entries", "with_layouts"]
