"""`python -m kernloop` is the `kernloop` command."""

from kernloop.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
