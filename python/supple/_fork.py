"""Locks that make a fork wait for work which a child could not take over half done."""

# This and `logging`, which it imports, lock at forks too. Since they register first, they lock
# last, and so the work that a fork is waiting for can still use them.
import concurrent.futures.thread  # noqa: F401
import os
import threading


def _held_across_forks() -> "threading.RLock":
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


# Python locks a module while a thread imports it. In a child, nobody would ever unlock it.
importing = _held_across_forks()
# PyTorch's exporters patch its classes for as long as they run. A fork takes the locks in the
# reverse of this order, as a conversion does.
converting = _held_across_forks()
