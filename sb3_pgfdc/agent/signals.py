"""Termination signals as exceptions, so that a run can save its model before the process ends."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """
    Raise ``KeyboardInterrupt`` at the first SIGTERM or SIGHUP. It must be entered in the main thread.

    Further ones are ignored, because a closing terminal sends several and they would interrupt the saving. A signal that
    is ignored already, as under ``nohup``, stays ignored.
    """
    is_terminating = False

    def handle_signal(number: int, frame: FrameType | None) -> None:
        nonlocal is_terminating
        if not is_terminating:
            is_terminating = True
            raise KeyboardInterrupt

    numbers = [number for number in TERMINATION_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
