"""The VMs of one session: enough for calls at once, and no more memory than recent calls need."""

import _thread
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supple._runtime import VM, Executable, Seats, usable_cpus

# A VM that holds less may keep it for good.
KEPT_BYTES = 32 << 20
# Whatever so many calls in a row have not needed is given back.
IDLE_CALLS = 16
# So is whatever no call has used for between one and two of these intervals.
IDLE_SECONDS = 0.5


@dataclass(slots=True)
class _Slot:
    """A place for one VM. One call at a time runs it, but any thread may give it back."""

    threads: int
    vm: VM | None = None
    recently_used: bool = False
    held_bytes: int = 0
    small_calls: int = 0

    def run(self, executable: Executable, feed: Mapping[str, Any]) -> list[Any]:
        vm = self.vm = self.vm or VM(executable, self.threads)
        try:
            return vm.run(feed)
        finally:
            usage = vm.memory_usage()
            self.held_bytes, self.recently_used = usage["held_bytes"], True
            oversized = self.held_bytes > KEPT_BYTES + 2 * usage["needed_bytes"]
            self.small_calls = self.small_calls + 1 if oversized else 0
            if self.small_calls >= IDLE_CALLS:
                self.release_memory(keep_vm=True)

    def release_memory(self, keep_vm: bool) -> None:
        vm, self.held_bytes, self.small_calls = self.vm, 0, 0
        if not keep_vm:
            self.vm = None
        if vm is not None:
            vm.release_memory()


class VMPool:
    """Runs as many calls at once as there are cores. Further callers wait, in order of arrival.

    A call takes the first free VM. So the k-th VM runs only beside k - 1 other calls, and gets at
    most a k-th of the cores as threads.

    A signal handler may raise at any step here. So only `Seats` knows who may run, and the rest of
    the state decides no more than when memory is given back.
    """

    def __init__(self, executable: Executable, threads: int) -> None:
        first, cores = VM(executable, threads), usable_cpus()
        self._executable = executable
        self._slots = [_Slot(first.threads, first)]
        self._slots += [_Slot(min(first.threads, cores // k)) for k in range(2, cores + 1)]
        self._seats = Seats(cores)
        self._calls_alone = 0
        self._watching = threading.Lock()
        _pools.add(self)

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        return self._seats.hold(lambda seat: self._run_at(seat, feed))

    def _run_at(self, seat: int | None, feed: Mapping[str, Any]) -> list[Any]:
        if seat is None:  # a signal handler has interrupted a call of its own thread
            return VM(self._executable, self._slots[0].threads).run(feed)
        is_alone = seat == 0 and self._seats.callers == 1
        self._calls_alone = self._calls_alone + 1 if is_alone else 0
        if self._calls_alone == IDLE_CALLS:
            for other in range(1, len(self._slots)):
                self._give_back(other)
        try:
            return self._slots[seat].run(self._executable, feed)
        finally:
            if self._has_spare(seat) and not self._watching.locked():
                # The system may refuse a thread, and Python does while it shuts down.
                with contextlib.suppress(RuntimeError):
                    # Unlike Thread.start, this is one step that no signal handler can interrupt.
                    _thread.start_new_thread(_watch, (weakref.ref(self), self._watching))

    def _has_spare(self, seat: int) -> bool:
        slot = self._slots[seat]
        return slot.held_bytes > KEPT_BYTES if seat == 0 else slot.vm is not None

    def _give_back(self, seat: int) -> None:
        if self._has_spare(seat) and not self._seats.is_taken(seat):
            # The first VM stays, since it knows how many random numbers the model has drawn.
            self._slots[seat].release_memory(keep_vm=seat == 0)

    def has_spare(self) -> bool:
        return any(map(self._has_spare, range(len(self._slots))))

    def give_back_idle(self) -> None:
        """Frees what no call has used since the last time."""
        for seat, slot in enumerate(self._slots):
            if not slot.recently_used:
                self._give_back(seat)
            slot.recently_used = False


def _watch(reference: "weakref.ref[VMPool]", watching: threading.Lock) -> None:
    """Looks for more after it lets go of the lock, since a call that saw it held relies on that."""
    while (pool := reference()) and pool.has_spare() and watching.acquire(blocking=False):
        try:
            pool.give_back_idle()
            del pool  # the session may go meanwhile
            time.sleep(IDLE_SECONDS)
        finally:
            watching.release()


def _after_fork() -> None:
    """The watchers are gone. A VM that another thread was running recovers by itself."""
    for pool in _pools:
        pool._watching = threading.Lock()


_pools: "weakref.WeakSet[VMPool]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
