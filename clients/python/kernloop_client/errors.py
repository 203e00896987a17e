"""Errors as one line that names the cause, for the command line and REST alike."""

from collections.abc import Mapping, Sequence
from typing import Any

MAX_PROBLEMS = 5
MAX_LINE = 1000


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif errors := getattr(error, "errors", None):  # pydantic's and FastAPI's, without the import
        text = _problems(errors())
    else:
        text = str(error) or type(error).__name__
    line = " ".join(text.split())[:MAX_LINE]
    return "".join(character if character.isprintable() else "?" for character in line)


def _problems(problems: Sequence[Mapping[str, Any]]) -> str:
    """Each key and what is wrong with it. The values stay out: they may be huge, or NaN."""
    lines = []
    for problem in problems[:MAX_PROBLEMS]:
        key = ".".join(str(part) for part in problem["loc"]).removeprefix("body.")
        cause = problem["msg"].removeprefix("Value error, ")
        lines.append(cause if key in ("", "body") else f"{key}: {cause}")
    if len(problems) > MAX_PROBLEMS:
        lines.append(f"and {len(problems) - MAX_PROBLEMS} more")
    return "; ".join(lines)
