"""The VMs of one session: enough for calls at once, and no more memory than recent calls need."""

import contextlib
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supple._runtime import VM, Executable, usable_cpus

# A VM that holds less may keep it for good.
KEPT_BYTES = 32 << 20
# Whatever so many calls in a row have not needed is given back.
IDLE_CALLS = 16
# So is whatever no call has used for between one and two of these intervals.
IDLE_SECONDS = 0.5


@dataclass(slots=True)
class _Slot:
    """A place for one VM. Only the call that has made it busy uses that."""

    threads: int
    vm: VM | None = None
    busy: bool = False
    recently_used: bool = False
    held_bytes: int = 0
    small_calls: int = 0

    def run(self, executable: Executable, feed: Mapping[str, Any]) -> list[Any]:
        if self.vm is None:
            self.vm = VM(executable, self.threads)
        try:
            return self.vm.run(feed)
        finally:
            usage = self.vm.memory_usage()
            self.held_bytes = usage["held_bytes"]
            oversized = self.held_bytes > KEPT_BYTES + 2 * usage["needed_bytes"]
            self.small_calls = self.small_calls + 1 if oversized else 0
            if self.small_calls == IDLE_CALLS:
                self.release_memory()

    def release_memory(self) -> None:
        if self.vm is not None:
            self.vm.release_memory()
        self.held_bytes = self.small_calls = 0


class _Caller:
    slot: _Slot | None = None
    # If it has to wait, this is locked until it has a slot.
    turn: threading.Lock


class VMPool:
    """Runs as many calls at once as there are cores. Further callers wait, in order of arrival.

    A call takes the first free VM. So the k-th VM runs only beside k - 1 other calls, and gets at
    most a k-th of the cores as threads.
    """

    def __init__(self, executable: Executable, threads: int) -> None:
        first, cores = VM(executable, threads), usable_cpus()
        self._executable = executable
        self._slots = [_Slot(first.threads, first)]
        self._slots += [_Slot(min(first.threads, cores // k)) for k in range(2, cores + 1)]
        self._forget_callers()
        _pools.add(self)

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        caller = _Caller()
        try:
            with self._lock:
                self._admit(caller)
            while caller.slot is None:
                caller.turn.acquire()
            return caller.slot.run(self._executable, feed)
        finally:
            with self._lock:
                self._dismiss(caller)

    def _forget_callers(self) -> None:
        # A signal handler or a finalizer may call the session from within the lock.
        self._lock = threading.RLock()
        self._queue: deque[_Caller] = deque()
        self._calls_alone = 0
        self._is_watched = False
        for slot in self._slots:
            slot.busy = False

    def _admit(self, caller: _Caller) -> None:
        for slot in self._slots:
            if not slot.busy:
                caller.slot = slot
                slot.busy = True
                break
        else:
            caller.turn = threading.Lock()
            caller.turn.acquire()
            self._queue.append(caller)
        self._calls_alone = self._calls_alone + 1 if caller.slot is self._slots[0] else 0
        if self._calls_alone == IDLE_CALLS:
            for slot in self._slots[1:]:
                self._give_back(slot)

    def _dismiss(self, caller: _Caller) -> None:
        slot = caller.slot
        if slot is None:  # the wait was interrupted
            with contextlib.suppress(ValueError):
                self._queue.remove(caller)
        elif self._queue:
            successor = self._queue.popleft()
            successor.slot = slot
            successor.turn.release()
        else:
            slot.busy, slot.recently_used = False, True
            if not self._is_watched and self._has_spare(slot):
                watcher = threading.Thread(target=_watch, args=[weakref.ref(self)], daemon=True)
                # The system may refuse a thread, and Python does while it shuts down.
                with contextlib.suppress(RuntimeError):
                    watcher.start()
                    self._is_watched = True

    def _has_spare(self, slot: _Slot) -> bool:
        return slot.held_bytes > KEPT_BYTES if slot is self._slots[0] else slot.vm is not None

    def _give_back(self, slot: _Slot) -> None:
        if slot.busy or not self._has_spare(slot):
            return
        # The first VM stays, since it knows how many random numbers the model has drawn.
        slot.release_memory()
        if slot is not self._slots[0]:
            slot.vm = None

    def give_back_idle(self) -> bool:
        """Frees what no call has used since the last time, and says whether there is more."""
        with self._lock:
            for slot in self._slots:
                if not slot.recently_used:
                    self._give_back(slot)
                slot.recently_used = False
            self._is_watched = any(map(self._has_spare, self._slots))
            return self._is_watched


def _watch(reference: "weakref.ref[VMPool]") -> None:
    while (pool := reference()) is not None and pool.give_back_idle():
        del pool  # the session may go meanwhile
        time.sleep(IDLE_SECONDS)


def _after_fork() -> None:
    """The other threads are gone. A VM that one of them was running recovers by itself."""
    for pool in _pools:
        pool._forget_callers()


_pools: "weakref.WeakSet[VMPool]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
