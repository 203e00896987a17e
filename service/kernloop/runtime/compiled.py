"""How hot paths are compiled and cached. Their data live in `kernloop.runtime.state`."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs

from kernloop.runtime.linking import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def _cache_folder() -> Path:
    """Keyed on every compiled source, since numba misses an edit to a callee in another file."""
    # numba compiles afresh for another installation or CPU setting, so these are not warm either.
    build = numba.__version__, numba.config.BOUNDSCHECK, numba.config.CPU_NAME, __file__
    digest = hashlib.sha256(repr(build).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if re.search(rb"@kernel|\(State\):|(from|import) numba", source):
            digest.update(source)
    root = os.environ.get("KERNLOOP_CACHE") or platformdirs.user_cache_dir("kernloop")
    return Path(root, digest.hexdigest()[:16])


CACHE_FOLDER = _cache_folder()
WARM_MARK = CACHE_FOLDER / "warm"  # exists once every kernel of the daemon is in the cache


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing: it fills its caller's arrays.

    Sums may be reordered so that they vectorise. The rest of fastmath stays off, because it would
    disable the checks for NaN. Division by zero gives inf or NaN, as in numpy.
    """
    compiled = Kernel(function, _OPTIONS)
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE_FOLDER)
    with contextlib.suppress(RuntimeError):  # no writable folder: compile on every start
        compiled.enable_caching()
    numba.config.CACHE_DIR = users_folder
    return compiled


def inlined(function: Function) -> Function:
    """A kernel that is pasted into its caller."""
    return Kernel(function, _OPTIONS | {"inline": "always"})


def entry_point(function: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel compiled for arguments like these. Calls skip the type check, which costs 1 us."""
    return function.compile(tuple(numba.typeof(argument) for argument in arguments))
