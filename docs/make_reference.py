"""Write reference.md from each public module's `__all__` and the docstrings."""

import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MODULES = [
    "axgraph",
    "axgraph.linalg",
    "axgraph.fft",
    "axgraph.random",
    "axgraph.solvers",
    "axgraph.transformers",
    "axgraph.transformers.hetr",
    "axgraph.nn",
    "axgraph.optimizers",
    "axgraph.training",
    "axgraph.datasets",
    "axgraph.export",
    "axgraph.testing",
    "axgraph.passes",
    "axgraph.frontends.torch",
    "axgraph.frontends.onnx",
    "axgraph.frontends.neon",
    "axgraph.frontends.neon.logging",
    "axgraph.util.persist",
]

INTRODUCTION = """\
# Reference

Every public name, by module. Whatever is not listed here is internal and may change.
`make reference` writes this page from the docstrings.
"""

# Members and constructors that only axgraph's own modules call.
INTERNAL = {
    *("Op", "AssignableTensorOp", "ConcatOp", "Computation", "Profile", "Model", "Wrapped"),
    *("Add.matches", "DotOp.matches"),
    *("Axis.alias", "Axis.resized", "Axis.with_extent"),
    *("Op.describe", "Op.extents", "Op.labelled", "Op.T", "Transformer.device_count"),
}


class Entry(NamedTuple):
    """A name of a module, or a member of one of its classes, such as `Axes.names`."""

    module: str
    name: str
    signature: str
    text: str


def all_entries() -> Iterator[Entry]:
    """A name that several modules export is described in the first."""
    seen: dict[str, Any] = {}
    modules = [importlib.import_module(name) for name in MODULES]
    public = {id(getattr(module, name)) for module in modules for name in module.__all__}
    for module in modules:
        for name in sorted([*module.__all__, *getattr(module, "_UNSTARRED", ())], key=str.lower):
            value = getattr(module, name)
            if seen.get(name) is value:
                continue
            seen[name] = value
            is_code = inspect.isclass(value) or inspect.isroutine(value)
            is_alias = is_code and value.__name__ != name
            text = value.__doc__ if is_code else ""
            if is_alias or not is_code:
                text = _text_below_assignment(module, name) or text
            signature = _signature(value) if is_code and name not in INTERNAL else ""
            yield Entry(module.__name__, name, signature, text or "")
            if inspect.isclass(value) and not is_alias:
                yield from _members(module.__name__, value, public)


def _members(module: str, cls: type, public: set[int]) -> Iterator[Entry]:
    """Its own methods and properties, and those that it inherits from internal classes."""
    described = {base for other in cls.__mro__[1:] if id(other) in public for base in other.__mro__}
    owners = [c for c in cls.__mro__ if c not in described and c.__module__.startswith("axgraph")]
    for name in sorted({name for owner in owners for name in vars(owner)}):
        member, full_name = getattr(cls, name, None), f"{cls.__name__}.{name}"
        if name == "__call__":
            if vars(cls).get(name) and member.__doc__:
                yield Entry(module, full_name, _signature(member), member.__doc__)
        elif name.startswith("_") or full_name in INTERNAL:
            continue
        elif isinstance(member, property):
            yield Entry(module, full_name, "", inspect.getdoc(member) or "")
        elif inspect.isroutine(member) and callable(member):
            yield Entry(module, full_name, _signature(member), inspect.getdoc(member) or "")


def _signature(value: Any) -> str:
    """The parameters and their defaults, without annotations, `self` or the misspelt `out_axis`."""
    if inspect.isclass(value) and (
        issubclass(value, enum.Enum | Exception) or value.__init__ is object.__init__
    ):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name not in ("self", "out_axis")
    ]
    text = str(inspect.Signature(parameters))
    return re.sub(r"<(?:class '|function )([\w.]+)[^>]*>", r"\1", text)


def _text_below_assignment(module: Any, name: str) -> str:
    """A constant's or an alias's docstring is the string below its assignment."""
    pattern = re.compile(rf'^{name}\b[^\n]*=[^\n]*(?:\n[ )][^\n]*)*\n"""(.*?)"""', re.M | re.S)
    folders = [Path(module.__file__).parent, Path(importlib.import_module("axgraph").__path__[0])]
    sources = (path.read_text("utf-8") for f in folders for path in sorted(f.rglob("*.py")))
    return next((found[1] for source in sources if (found := pattern.search(source))), "")


def _as_markdown(docstring: str) -> str:
    """Turn sections such as "Args:" into lists."""

    def section(found: re.Match[str]) -> str:
        items = re.sub(r"^    ([\w*, ]+):(?= )", r"- `\1`:", found[2], flags=re.M)
        return f"{found[1]}:\n\n" + re.sub(r"^ +", "  ", items, flags=re.M)

    text = inspect.cleandoc(docstring) + "\n"
    return re.sub(r"^(Args|Attributes|Raises):\n((?:    .*\n)+)", section, text, flags=re.M)


def page() -> str:
    contents = "".join(f"- [`{name}`](#{name.replace('.', '')})\n" for name in MODULES)
    parts, module = [INTRODUCTION, contents], None
    for entry in all_entries():
        if entry.module != module:
            module = entry.module
            parts += [f"## {module}\n", _as_markdown(importlib.import_module(module).__doc__ or "")]
        heading = "####" if "." in entry.name else "###"
        parts += [f"{heading} `{entry.name}{entry.signature}`\n", _as_markdown(entry.text)]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), encoding="utf-8")
