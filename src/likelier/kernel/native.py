"""Turns LLVM text into machine code, with llvmlite."""

import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from likelier.errors import LikelierError
from likelier.kernel.threads import on_large_stack

# Why this process cannot compile, once it has found that it cannot.
_OBSTACLES: list[Exception] = []


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str = ""
    features: str = ""

    @property
    def width(self) -> int:
        """Lanes per vector. Two registers' worth hides latency on narrow processors."""
        return 8 if "+avx512f" in self.features else 4


@dataclass(frozen=True)
class MachineCode:
    """`address` is good for as long as `engine` lives."""

    address: int
    engine: Any


def _give_up(obstacle: Exception) -> None:
    _OBSTACLES.append(obstacle)
    if _OBSTACLES[0] is obstacle:
        warnings.warn(
            "Models cannot be compiled here, so NumPy evaluates them, which is as accurate but slower. "
            f"The cause: {str(obstacle).rstrip('.') or type(obstacle).__name__}. "
            "Set the environment variable LIKELIER_KERNEL to numpy to skip the attempt and this note.",
            stacklevel=1,
        )


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def current_target() -> Target | None:
    """The processor to compile for, by LIKELIER_KERNEL: "native", "baseline", or "numpy" for none."""
    choice = os.environ.get("LIKELIER_KERNEL", "native")
    if choice not in ("native", "baseline", "numpy"):
        raise LikelierError(f'LIKELIER_KERNEL is "{choice}". Use native, baseline or numpy.')
    if choice != "numpy" and not _OBSTACLES:
        try:
            return _target(choice)
        except Exception as obstacle:  # A library that is absent, broken or blocked fails in many ways.
            _give_up(obstacle)
    return None


@cache
def _target(choice: str) -> Target:
    llvm = _llvm()
    if choice == "native":
        # llvmlite raises this where the system does not tell the processor's features.
        with suppress(RuntimeError):
            return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    return Target(llvm.get_process_triple())


def target_machine(target: Target, optimise: bool = True) -> Any:
    # MCJIT aborts on some of Windows' own COFF objects, and llvmlite asks for ELF only with its default code model.
    triple = f"{target.triple}-elf" if "-windows-" in target.triple else target.triple
    return (
        _llvm()
        .Target.from_triple(triple)
        .create_target_machine(
            cpu=target.cpu, features=target.features, opt=int(optimise), reloc="pic", codemodel="small", jit=True
        )
    )


def assemble(text: str, target: Target, optimise: bool = True) -> MachineCode | None:
    """None where the system forbids executable memory."""
    llvm = _llvm()
    try:
        # MCJIT would not tell, and the process would die on calling the code.
        llvm.check_jit_execution()
    except OSError as obstacle:
        _give_up(obstacle)
        return None

    def compile_text() -> MachineCode:
        # llvmlite's own memory manager keeps code and constants together, as the small code model needs.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), target_machine(target, optimise), use_lmm=True)
        engine.finalize_object()
        return MachineCode(engine.get_function_address("stage"), engine)

    return on_large_stack(compile_text)
