"""One line of a terminal that tells what a conversion is doing, and for how long."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Iterator

QUIET_SECONDS = 0.5

# Conversions run one at a time.
_subject = ""
_activity = ""


def set_subject(function: str) -> None:
    global _subject
    _subject = f"{function}: " if function else ""


def set_activity(activity: str) -> None:
    global _activity
    _activity = activity


@contextlib.contextmanager
def shown() -> Iterator[None]:
    """Nothing is written unless the standard error is a terminal. The line goes at the end."""
    set_subject("")
    set_activity("starting")
    stream = sys.stderr
    if not hasattr(stream, "isatty") or not stream.isatty():
        yield
        return
    start = time.monotonic()
    done = threading.Event()

    def show() -> None:
        width = 0
        while not done.wait(QUIET_SECONDS / (5 if width else 1)):
            line = f"{time.monotonic() - start:5.1f} s  {_subject}{_activity}"
            line = "".join(c if c.isprintable() else "?" for c in line)
            line = line[: shutil.get_terminal_size().columns - 1]
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=stream, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
