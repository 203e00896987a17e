"""Real-time adaptive control for nonlinear plants that have no model."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernloop.loop import Loop

__all__ = ["Loop"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts without numba.
    if name == "Loop":
        from kernloop.loop import Loop

        return Loop
    raise AttributeError(f"module 'kernloop' has no attribute {name!r}")
