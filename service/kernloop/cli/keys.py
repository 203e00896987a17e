"""`kernloop keys`: the secrets that a daemon needs to listen beyond loopback."""

import argparse
from pathlib import Path
from typing import Any


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "keys",
        help="make the REST token and the CURVE keys",
        description="Make the REST token and the CURVE keys. Those that exist are kept.",
    )
    parser.add_argument("folder", type=Path, help="where to keep them")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from kernloop.engine.keys import make_keys

    folder = arguments.folder
    made = make_keys(folder)
    print(f"Made {len(made)} file(s) in {folder}." if made else f"{folder} is complete.")
    print(f"Start the daemon with --keys {folder}, and give {folder / 'plant'} to each plant.")
    return 0
