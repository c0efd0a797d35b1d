"""From the description of a routine to its address in executable memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache

import llvmlite
import llvmlite.binding as llvm

from axgraph.codegen import cache as disk
from axgraph.codegen.llvm.function import Function
from axgraph.support.locks import COMPILER_LOCK
from axgraph.target.machine import Machine


class Routine(ABC):
    """A frozen dataclass whose `repr` holds all that its code depends on, and no user's text."""

    @abstractmethod
    def emit(self, f: Function) -> None:
        """Write the routine's body."""


class Library:
    """Routines loaded into memory, where they stay for as long as this object lives."""

    def __init__(self, routines: Iterable[Routine], machine: Machine) -> None:
        with COMPILER_LOCK:
            version = f"{disk.version()} {llvmlite.__version__} {llvm.llvm_version_info}"
            compiled = {x: _compiled(x, machine, version) for x in dict.fromkeys(routines)}
            disk.write_all(_unwritten)
            _unwritten.clear()
            # The engine takes over the target machine that it is given.
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target(machine))
            for _, code in compiled.values():
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses: dict[Routine, int] = {
                routine: self._engine.get_function_address(name)
                for routine, (name, _) in compiled.items()
            }


_unwritten: dict[str, bytes] = {}


@lru_cache(maxsize=4096)
def _compiled(routine: Routine, machine: Machine, version: str) -> tuple[str, bytes]:
    """The routine's symbol and its object code."""
    name = disk.key(type(routine).__name__, version, machine, routine)
    code = disk.read(name)
    if code is None:
        code = _shared_target(machine).emit_object(optimized(routine, name, machine))
        _unwritten[name] = code
    return name, code


def optimized(
    routine: Routine, name: str, machine: Machine, context: llvm.ContextRef | None = None
) -> llvm.ModuleRef:
    """The emitters vectorise and unroll by themselves, so a few cheap passes are enough."""
    function = Function(name, machine)
    routine.emit(function)
    target = _shared_target(machine)
    module = llvm.parse_assembly(function.text(), context or llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(target.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_simplify_cfg_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return module


def object_file(routines: Mapping[str, Routine], data: str, machine: Machine) -> bytes:
    """For a linker. `data` defines what they refer to. A name with a dot stays within the file."""
    with COMPILER_LOCK:
        context, target = llvm.create_context(), _new_target(machine, is_for_linker=True)
        whole = llvm.parse_assembly(data, context)
        whole.triple, whole.data_layout = machine.triple, str(target.target_data)
        for name, routine in routines.items():
            whole.link_in(optimized(routine, name, machine, context))
        for symbol in (*whole.functions, *whole.global_variables):
            if "." in symbol.name and not symbol.is_declaration:
                symbol.linkage = "internal"
        return target.emit_object(whole)


def _new_target(machine: Machine, is_for_linker: bool = False) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if machine.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    linked = {"reloc": "pic", "codemodel": "small"}
    options = linked if is_for_linker else {"codemodel": "jitdefault", "jit": True}
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=2, **options)


_shared_target = cache(_new_target)
