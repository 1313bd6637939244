"""Let Ctrl-C or a request to terminate unwind a command, so that it leaves no working file behind."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """On a signal, exit with 128 plus its number and no traceback, whatever libraries make of it."""
    received: list[int] = []

    def interrupt(number: int, frame: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def unraisable(event: Any) -> None:
        """An interruption inside a finaliser or a callback from C is dropped, so send it again."""
        if not received:
            sys.__unraisablehook__(event)
        elif event.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, os.kill, (os.getpid(), received[0])).start()

    handled = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    sys.unraisablehook = unraisable
    try:
        for number in handled:
            signal.signal(number, interrupt)
        yield
    finally:
        for number in handled:  # all that remains is the clean-up at exit
            signal.signal(number, signal.SIG_IGN)
        if received:
            raise SystemExit(128 + received[0]) from None
