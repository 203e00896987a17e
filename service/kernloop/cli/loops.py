"""The daily commands, over REST: list, show, events, set, export and delete."""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, get_args

from kernloop.cli import describe
from kernloop.names import ModeName

if TYPE_CHECKING:
    from kernloop_client.management import ManagementClient


def add_command(subparsers: Any, name: str, meaning: str, run: Any) -> argparse.ArgumentParser:
    """A subcommand whose `run(client, arguments)` talks to a daemon."""

    def connect_and_run(arguments: argparse.Namespace) -> int:
        from kernloop_client.management import ManagementClient

        token = arguments.token_file and arguments.token_file.read_text()
        with ManagementClient(arguments.url, token) as client:
            run(client, arguments)
        return 0

    parser = subparsers.add_parser(
        name, help=meaning, description=f"{meaning[0].upper()}{meaning[1:]}."
    )
    daemon = parser.add_argument_group("the daemon")
    daemon.add_argument("--url", help="default: $KERNLOOP_URL, or http://127.0.0.1:8000")
    daemon.add_argument(
        "--token-file", type=Path, metavar="FILE", help="default: $KERNLOOP_TOKEN_FILE"
    )
    parser.set_defaults(run=connect_and_run)
    return parser


def add_parser(subparsers: Any) -> None:
    parser = add_command(subparsers, "list", "list the loops", list_loops)
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = add_command(subparsers, "show", "show a loop's state and what it has learned", show)
    parser.add_argument("name")
    parser.add_argument("--json", action="store_true", help="print the state as JSON")

    parser = add_command(subparsers, "events", "list what has happened to a loop", events)
    parser.add_argument("name")
    parser.add_argument("--last", type=int, default=50, metavar="N", help="default: 50")
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = add_command(subparsers, "set", "change a running loop", change)
    parser.add_argument("name")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a whole new configuration")
    parser.add_argument(
        "--patch", metavar="JSON", help="""only these keys, as in '{"hold_time": 10}'"""
    )
    parser.add_argument("--model", type=Path, metavar="FILE", help="load a model file")
    parser.add_argument("--rollback", action="store_true", help="go back to the previous model")
    parser.add_argument("--learning", choices=["on", "frozen"])
    parser.add_argument("--speed", type=float, help="above 1 is faster, below 1 gentler")
    parser.add_argument(
        "--setpoint", nargs="+", metavar="R", help="one for each output, or NAME=R for some"
    )
    parser.add_argument("--mode", choices=get_args(ModeName))
    parser.add_argument(
        "--manual", nargs="+", metavar="U", help="one for each input, or NAME=U for some"
    )
    parser.add_argument("--acknowledge", action="store_true", help="clear a latched alarm")
    parser.add_argument("--commissioning", choices=["start", "abort"], help="the plant test")

    parser = add_command(
        subparsers, "export", "save a loop's history, model or configuration", export
    )
    parser.add_argument("name")
    parser.add_argument(
        "what",
        nargs="?",
        default="history",
        choices=["history", "model", "config"],
        help="default: history, as CSV",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: stdout")

    parser = add_command(subparsers, "delete", "delete a loop, its model and its history", delete)
    parser.add_argument("name")


def read_document(path: Path) -> dict[str, Any]:
    """A file named *.toml is TOML, and any other JSON."""
    import tomllib

    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
        if not isinstance(document, dict):
            raise ValueError("it must hold one object")
        json.dumps(document, allow_nan=False)  # TOML also has dates, inf and nan
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    return document


def _values(option: str, words: list[str]) -> list[float] | dict[str, float]:
    names, signs, numbers = zip(*(word.rpartition("=") for word in words), strict=True)
    try:
        values = [float(number) for number in numbers]
    except ValueError:
        raise ValueError(f"--{option} takes numbers, not {' '.join(words)!r}") from None
    if not any(signs):
        return values
    if not all(signs) or len(set(names)) < len(names):
        raise ValueError(f"--{option}: give each value a name of its own, or name none")
    return dict(zip(names, values, strict=True))


def _patch(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"--patch is not JSON: {error}") from None


def list_loops(client: "ManagementClient", arguments: argparse.Namespace) -> None:
    loops = client.loops()
    print(json.dumps(loops, indent=2) if arguments.json else describe.overview(loops))


def show(client: "ManagementClient", arguments: argparse.Namespace) -> None:
    loop = client.get(arguments.name)
    if arguments.json:
        print(json.dumps(loop, indent=2))
    else:
        learned = client.learned(arguments.name) if loop["model"]["kind"] else None
        print(describe.details(loop, learned))


def events(client: "ManagementClient", arguments: argparse.Namespace) -> None:
    found = client.events(arguments.name, arguments.last)
    print(json.dumps(found, indent=2) if arguments.json else describe.events(found))


def change(client: "ManagementClient", arguments: argparse.Namespace) -> None:
    """The setpoint goes before the mode, and an alarm is cleared only once both are in place."""
    name = arguments.name
    config = arguments.config and read_document(arguments.config)
    patch: Any = None if arguments.patch is None else _patch(arguments.patch)
    model = arguments.model and read_document(arguments.model)
    setpoint = arguments.setpoint and _values("setpoint", arguments.setpoint)
    manual = arguments.manual and _values("manual", arguments.manual)
    commission = (
        client.commission if arguments.commissioning == "start" else client.abort_commissioning
    )
    actions: dict[str, Callable[[], Any]] = {
        "config": lambda: client.put(name, config),
        "patch": lambda: client.patch(name, patch),
        "model": lambda: client.load_model(name, model),
        "rollback": lambda: client.rollback(name),
        "learning": lambda: client.freeze(name, arguments.learning == "frozen"),
        "speed": lambda: client.set_speed(name, arguments.speed),
        "setpoint": lambda: client.set_setpoint(name, setpoint),
        "mode": lambda: client.set_mode(name, arguments.mode),
        "acknowledge": lambda: client.acknowledge(name),
        "manual": lambda: client.set_manual(name, manual),
        "commissioning": lambda: commission(name),
    }
    given = {
        key for key, value in vars(arguments).items() if value is not None and value is not False
    }
    wanted = [option for option in actions if option in given]
    if not wanted:
        raise ValueError("nothing to set (see kernloop set --help)")
    loop = client.get(name)  # so that a mistyped name creates nothing
    for done, option in enumerate(wanted):
        try:
            loop = actions[option]()
        except ValueError as error:
            kept = f" (already applied: --{', --'.join(wanted[:done])})" if done else ""
            raise ValueError(f"--{option}: {error}{kept}") from None
    print(describe.overview([loop]))


def export(client: "ManagementClient", arguments: argparse.Namespace) -> None:
    def write(file: BinaryIO) -> None:
        if arguments.what == "history":
            client.export_history(arguments.name, file)
        elif arguments.what == "model":
            file.write(json.dumps(client.export_model(arguments.name)).encode() + b"\n")
        else:
            file.write(json.dumps(client.get(arguments.name)["config"], indent=2).encode() + b"\n")

    if arguments.out is None:
        write(sys.stdout.buffer)
        return
    with tempfile.TemporaryFile() as draft:  # a failed export leaves an older file as it was
        write(draft)
        draft.seek(0)
        with arguments.out.open("wb") as file:
            shutil.copyfileobj(draft, file)


def delete(client: "ManagementClient", arguments: argparse.Namespace) -> None:
    client.delete(arguments.name)
    print(f"Deleted {arguments.name}.")
