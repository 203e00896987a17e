"""The loops of `kernloop serve CONFIG`.

The file is applied where it has changed since the last start. Elsewhere the stored loop stands, so
that a restart never undoes what an operator changed over REST.
"""

import hashlib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import structlog
from pydantic import Field

from kernloop.config import LoopConfig, Program, Segment, Settings, check_setpoint
from kernloop.engine.handle import Engine
from kernloop.identification.model_file import ModelFile
from kernloop_client.errors import explain
from kernloop_client.wire import NAME_PATTERN

log = structlog.get_logger()


class Table(LoopConfig):
    model_file: Path | None = None  # relative to the TOML file
    program: list[Segment] | None = None


class LoopFile(Settings):
    loops: dict[Annotated[str, Field(pattern=NAME_PATTERN)], Table]


class Entry(NamedTuple):
    config: LoopConfig
    model: ModelFile | None
    program: Program | None


def read_loop_file(path: Path) -> dict[str, Entry]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if content and "loops" not in content:
            raise ValueError("put each loop's configuration in a table named [loops.NAME]")
        tables = LoopFile.model_validate({"loops": {}} | content).loops
        return {name: _entry(table, path.parent) for name, table in tables.items()}
    except ValueError as error:
        raise ValueError(f"{path}: {explain(error)}") from None


def _entry(table: Table, folder: Path) -> Entry:
    config = LoopConfig.model_validate(table.model_dump(exclude={"model_file", "program"}))
    program = None if table.program is None else Program(segments=table.program)
    for number, segment in enumerate(table.program or [], 1):
        check_setpoint(f"program segment {number}: to", segment.to, config)
        if segment.within is not None and len(segment.within) != len(segment.to):
            raise ValueError(f"program segment {number}: within needs one value for each output")
    if table.model_file is None:
        return Entry(config, None, program)
    model = ModelFile.parse((folder / table.model_file).read_bytes())
    model.for_loop(config)  # a mismatch is refused before any loop is touched
    return Entry(config, model, program)


class Applied(Settings):
    """Digests of each loop's configuration, model and program, as the file last gave them."""

    version: Literal[1, 2] = 2
    loops: dict[str, tuple[str, str]]
    programs: dict[str, str] = Field(default={}, description="From version 2.")


def apply_loop_file(entries: dict[str, Entry], engine: Engine, data: Path) -> None:
    record = data / "loop-file.json"
    try:
        before = Applied.model_validate_json(record.read_bytes())
    except (OSError, ValueError):
        before = Applied(loops={})
    now = Applied(
        loops={name: (_digest(e.config), _digest(e.model)) for name, e in entries.items()},
        programs={name: _digest(e.program) for name, e in entries.items() if e.program},
    )
    existing = set(engine.names())
    for name, (config, model, program) in entries.items():
        old = before.loops.get(name) if name in existing else None
        new_config, new_model = (old is None or old[i] != now.loops[name][i] for i in (0, 1))
        new_program = now.programs.get(name) != (old and before.programs.get(name))
        if not (new_config or new_model or new_program):
            continue
        if not new_config:
            config = engine.config(name)
        try:  # forced, or a plant that was quick to reconnect would keep the daemon from starting
            loaded, sample_time = model.for_loop(config) if model and new_model else (None, None)
            engine.put(name, config, loaded, sample_time, force=True)
            if new_program:
                segments = program and program.model_dump()["segments"]
                engine.command(name, "set_program", segments, force=True)
        except ValueError as error:
            raise ValueError(f"loop {name}: {explain(error)}") from None
        log.info("loop file applied", loop=name)
    if now != before:
        try:
            with (draft := record.with_suffix(".new")).open("w") as file:
                file.write(now.model_dump_json())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(record)
        except OSError as error:  # a full disk must not stop control
            log.warning("loop file not recorded", reason=explain(error))


def _digest(part: Settings | None) -> str:
    text = part.model_dump_json(exclude_defaults=True) if part else ""
    return hashlib.sha256(text.encode()).hexdigest()
