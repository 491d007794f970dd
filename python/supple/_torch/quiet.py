"""Keeps the exporters quiet. They say much, also on routes that are then given up.

Streams, log handlers and warning filters belong to the whole process. So each is given a test for
the thread, and what other threads say passes as before.
"""

import contextlib
import logging
import sys
import textwrap
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

import torch

from supple._runtime import Error


class _Thread(threading.local):
    # Those of its warnings that have been held back. None unless it is quiet.
    held_back: list[warnings.WarningMessage] | None = None


_thread = _Thread()


def _is_quiet() -> bool:
    return _thread.held_back is not None


@contextlib.contextmanager
def quietly() -> Iterator[list[warnings.WarningMessage]]:
    """Gives the warnings that it holds back. Only one thread may be in here at a time."""
    outer = _thread.held_back
    with _diversions() if outer is None else contextlib.nullcontext():
        # Each time, since an import may have put a filter before it.
        warnings.simplefilter("always", _QuietWarning)
        _thread.held_back = []
        try:
            yield _thread.held_back
        finally:
            _thread.held_back = outer


def summary(error: Exception) -> str:
    """The cause of one of the exporters' errors, which fill pages."""
    if isinstance(error, Error):
        return str(error)
    while isinstance(error.__cause__, Exception) and not isinstance(error, Error):
        error = error.__cause__
    return f"{type(error).__name__}: {textwrap.shorten(str(error), 400, placeholder=' ...')}"


class _Stream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if _is_quiet() else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _WhileQuiet(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _is_quiet()


class _QuietWarning(Warning, metaclass=_WhileQuiet):
    """In a filter, it matches each warning of the quiet thread, and no other."""


@contextlib.contextmanager
def _replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    """Unless another thread has replaced it in turn. It then stays in the chain, idle."""
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)


@contextlib.contextmanager
def _diversions() -> Iterator[None]:
    show = warnings.showwarning

    def hold_back(*warning: Any, **keywords: Any) -> None:
        if _thread.held_back is None:
            show(*warning, **keywords)
        else:
            _thread.held_back.append(warnings.WarningMessage(*warning, **keywords))

    def may_log(_: logging.LogRecord) -> bool:
        return not _is_quiet()

    def remove_filter() -> None:
        filters: Any = warnings.filters
        filters[:] = [each for each in filters if each[2] is not _QuietWarning]

    with contextlib.ExitStack() as undo:
        for name in ("stdout", "stderr"):
            if stream := getattr(sys, name):
                undo.enter_context(_replaced(sys, name, _Stream(stream)))
        for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
            for handler in list(getattr(logger, "handlers", ())):
                handler.addFilter(may_log)
                undo.callback(handler.removeFilter, may_log)
        undo.enter_context(_replaced(warnings, "showwarning", hold_back))
        undo.callback(remove_filter)
        # TorchScript's exporter turns this log on, and prints whole graphs past Python's streams.
        if switch := getattr(torch._C, "_jit_set_onnx_log_enabled", None):
            switch(False)
            undo.enter_context(_replaced(torch._C, switch.__name__, lambda _: None))
        yield
