"""Connect a plant to a kernloop daemon."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernloop_client.async_step import AsyncStepClient
    from kernloop_client.batch import BatchClient
    from kernloop_client.codes import StepResult
    from kernloop_client.management import ManagementClient
    from kernloop_client.step import StepClient
    from kernloop_client.wire import StepError

__all__ = [
    "AsyncStepClient",
    "BatchClient",
    "ManagementClient",
    "StepClient",
    "StepError",
    "StepResult",
]

_MODULES = {
    "AsyncStepClient": "async_step",
    "BatchClient": "batch",
    "ManagementClient": "management",
    "StepClient": "step",
    "StepError": "wire",
    "StepResult": "codes",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a plant pays for neither asyncio nor HTTP.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
