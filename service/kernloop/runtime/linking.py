"""Has numba optimise each tree of kernels once, as a whole.

Left alone, numba optimises every kernel and turns it into machine code, together with a copy of all
that it calls. A kernel five calls deep is thus compiled five times, and half of the first start
goes to code that never runs. Here a kernel that another one calls is only translated to LLVM's
language, and the kernel that Python calls does the rest. This uses numba's private names.
"""

import graphlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys


class _Untouched(JITCodeLibrary):
    """LLVM code that is only there to be linked into its callers."""

    @property
    def codegen(self) -> Any:
        # numba would store a pointer in the machine code, of which there is none.
        return SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _Tree(JITCodeLibrary):
    """A kernel with all that it calls, each linked in once."""

    _linking_libraries: list[Any]

    def finalize(self) -> None:
        callees, waiting = {}, [self]
        while waiting:
            if (library := waiting.pop()) not in callees:
                is_open = isinstance(library, _Tree | _Untouched)  # numba's own come linked
                callees[library] = library._linking_libraries if is_open else []
                waiting += callees[library]
        # Callers first, because LLVM leaves out a function that nothing calls yet.
        self._linking_libraries = [*graphlib.TopologicalSorter(callees).static_order()][-2::-1]
        super().finalize()


class _Translator(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        super().__init__(typing, target, _Untouched(target.codegen(), "callee"), *others)


class _Optimiser(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        library = _Tree(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *others)


class _LeanEntry(CompileResultCacheImpl):
    def reduce(self, compiled: Any) -> Any:
        # The last item is the callees' Python globals. Loading them would import half of numba.
        return *super().reduce(compiled)[:-1], ()


class _LeanCache(FunctionCache):
    """Loads machine code, and leaves out 70 MB that only further compiling would need."""

    _impl_class = _LeanEntry

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # numba would also import all that it can compile
        compiled = None
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(signature, context)
        if compiled:
            compiled.library._shared_module = None  # its LLVM code: callers link the twin's
        return compiled


def _widened(kind: types.Type) -> types.Type:
    """numba would translate a callee again for each constant, and for each width of integer."""
    kind = types.unliteral(kind)
    return types.int64 if isinstance(kind, types.Integer) and kind.bitwidth < 64 else kind


class Kernel(CPUDispatcher):
    """Python calls it like any numba function. Other kernels are handed its untouched twin."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=_Optimiser)
        bare = options | {"no_cpython_wrapper": True}
        self._callee = CPUDispatcher(function, targetoptions=bare, pipeline_class=_Translator)

    def enable_caching(self) -> None:
        self._cache = _LeanCache(self.py_func)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return self._callee.get_call_template(tuple(map(_widened, arguments)), keywords)

    def get_overload(self, signature: Any) -> Any:
        return self._callee.get_overload(signature)
