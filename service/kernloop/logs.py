"""Structured logs on stderr: one JSON object a line, or plain columns on a terminal."""

import logging
import sys
from typing import Any

import structlog


def configure_logging(secret: str | None = None) -> None:
    """Call once in each process. Libraries' warnings take the same form as our events.

    `secret` is blanked out of every line, in case someone pastes it where it does not belong.
    """
    stamps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # Plain tracebacks: the richer ones print local variables, which may hold a secret.
        structlog.processors.format_exc_info,
    ]
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True, pad_event_to=20)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )

    def render(*entry: Any) -> str:
        line = str(renderer(*entry))
        return line.replace(secret, "[secret]") if secret else line

    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=stamps)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("kernloop").setLevel(logging.INFO)
    # Through `logging`, a log that cannot be written raises nothing in the caller.
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("kernloop"),
    )
