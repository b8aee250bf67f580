"""numba's compiler, cut down to what kernels need. It halves the wait for the first search."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba import types
from numba.core import config, ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass
from numba.core.registry import cpu_target

from .loops import steps


@register_pass(mutates_CFG=False, analysis_only=False)
class _UseSteps(AnalysisPass):
    _name = "tash_index_use_steps"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                if isinstance(assignment.value, ir.Global) and assignment.value.value is range:
                    assignment.value = ir.Global("steps", steps, assignment.loc)
        return True


# Subroutines have no closures, array expressions or constant branches to rewrite, and nothing to free.
_SUBROUTINE_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    _UseSteps,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Library(JITCodeLibrary):
    """Optimises the linked code once. numba would do it per function, and then twice more."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _UnassembledLibrary(_Library):
    """Stops at LLVM IR, and leaves it to a kernel to link the callees."""

    attributes: tuple[str, ...] = ()  # LLVM's, for each function defined

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                for attribute in self.attributes:
                    function.attributes.add(attribute)
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        # A callee is linked only if something calls it already, so callers must come first.
        callees_first: dict[Any, None] = {}

        def visit(library: Any) -> None:
            if library not in callees_first:
                for callee in library._linking_libraries if isinstance(library, _UnassembledLibrary) else ():
                    visit(callee)
                callees_first[library] = None

        for library in self._linking_libraries:
            visit(library)
        self._linking_libraries = list(reversed(callees_first))
        super().finalize()


@cache
def _size_of(kind: Any) -> int:
    return cpu_target.target_context.get_abi_sizeof(kind)


def _unchecked_call(callee: Any, library: Any) -> Any:
    """A call without the thirty instructions that pass on an exception. Only bounds checks raise one."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = context.declare_function(builder.module, callee)
        with builder.goto_entry_block():
            result, exception = (builder.alloca(kind.pointee) for kind in function.function_type.args[:2])
        flattened = context.get_arg_packer(callee.argtypes).as_arguments(builder, arguments)
        builder.call(function, [result, exception, *flattened])
        return context.get_returned_value(builder, callee.restype, builder.load(result))

    lower.libs = (library,)  # type: ignore[attr-defined]
    return lower


class KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class SubroutineCompiler(Compiler):
    attributes: tuple[str, ...] = ()

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("subroutine")
        for each in _SUBROUTINE_PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _UnassembledLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.attributes = self.attributes
        self.state.flags.no_compile = True
        self.state.targetctx.get_abi_sizeof = _size_of  # numba has LLVM parse a module for each variable
        # Nothing calls the entry point, but numba wants a distinct built-in there, as a key.
        result = super().compile_extra(function)._replace(entry_point=object().__dir__)
        if config.BOUNDSCHECK:
            result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        else:
            call = _unchecked_call(result.fndesc, result.library)
            result.target_context._defns[result.entry_point].append(call, result.fndesc.argtypes)
        gc.collect(0)  # while this subroutine's garbage is in the processor's cache
        return result


class CompactCompiler(SubroutineCompiler):
    attributes = ("optsize",)


class SeparateCompiler(SubroutineCompiler):
    attributes = ("noinline",)


_resolve = cache(
    lambda function, context, args: types.BaseFunction.get_call_type(function, context, args, {})
)


def _resolve_once(function: types.Function, context: Any, args: Any, keywords: Any) -> Any:
    """numba tries dozens of templates for each `a + b`, however often it has met those types."""
    if keywords:
        return types.BaseFunction.get_call_type(function, context, args, keywords)
    return _resolve(function, context, tuple(args))


@contextmanager
def hurrying() -> Iterator[None]:
    """For the compilation of one kernel, under numba's compiler lock."""
    if types.Function.get_call_type is _resolve_once:  # one kernel calls another
        yield
        return
    collecting = gc.isenabled()
    types.Function.get_call_type = _resolve_once
    try:
        gc.disable()  # full collections would take an eighth of the time
        yield
    finally:
        del types.Function.get_call_type
        if collecting:
            gc.enable()
