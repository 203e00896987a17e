"""How a plant's or a bridge's process ends: in order on a signal, and in one line on an error."""

import signal
import sys
from collections.abc import Callable

from kernloop_client.errors import explain

STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def interrupt_once_on_stop() -> None:
    """Any request to stop raises KeyboardInterrupt. A second one cannot cut the clean-up short."""

    def interrupt(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)


def run_command(name: str, run: Callable[[], int]) -> int:
    interrupt_once_on_stop()
    try:
        return run()
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ImportError) as error:
        print(f"{name}: {explain(error)}", file=sys.stderr)
        return 1
