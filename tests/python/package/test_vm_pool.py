"""How many VMs a session of `supple.onnxruntime` has, and how much memory they keep."""

import _thread
import itertools
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import models
import supple
from models import normal
from supple import _vm_pool

CORES = 4
SMALL, LARGE = {"x": normal(2, 37)}, {"x": normal(20000, 37)}


@pytest.fixture(scope="module")
def mlp():
    return supple.compile(models.mlp())


class Gate:
    """Feeds `SMALL`, but keeps each caller inside its call until it is opened."""

    def __init__(self):
        self.inside, self.opened = [], threading.Event()

    def keys(self):
        self.inside.append(1)
        assert self.opened.wait(60)
        return SMALL.keys()

    def __getitem__(self, name):
        return SMALL[name]


@pytest.fixture
def vms(monkeypatch):
    """All the VMs that are alive."""
    alive = weakref.WeakSet()

    class Tracked:
        def __init__(self, *arguments):
            self.vm = supple.VM(*arguments)
            alive.add(self)

        def __getattr__(self, name):
            return getattr(self.vm, name)

    monkeypatch.setattr(_vm_pool, "VM", Tracked)
    monkeypatch.setattr(_vm_pool, "usable_cpus", lambda: CORES)
    monkeypatch.setattr(_vm_pool, "KEPT_BYTES", 1 << 20)
    monkeypatch.setattr(_vm_pool, "IDLE_SECONDS", 60)
    return alive


def held_bytes(vms):
    return sum(vm.memory_usage()["held_bytes"] for vm in vms)


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def burst(pool, callers=12):
    gate = Gate()
    with ThreadPoolExecutor(callers) as threads:
        calls = [threads.submit(pool.run, gate) for _ in range(callers)]
        wait_until(lambda: len(gate.inside) >= CORES and pool._seats.callers == callers)
        at_once = len(gate.inside)
        gate.opened.set()
    return at_once, [call.result()[0] for call in calls]


def test_a_burst_gets_a_vm_for_each_core_until_calls_come_one_by_one(mlp, vms):
    pool = _vm_pool.VMPool(mlp, CORES)
    at_once, results = burst(pool)
    assert at_once == CORES
    assert sorted(vm.threads for vm in vms) == [1, 1, 2, 4]
    for _ in range(_vm_pool.IDLE_CALLS):
        (expected,) = pool.run(SMALL)
    assert [vm.threads for vm in vms] == [CORES]
    for result in results:
        np.testing.assert_array_equal(result, expected)


def test_small_calls_give_back_what_a_large_one_needed(mlp, vms):
    pool = _vm_pool.VMPool(mlp, 1)
    for _ in range(3):
        pool.run(LARGE)
        for _ in range(_vm_pool.IDLE_CALLS - 1):
            pool.run(SMALL)
        assert held_bytes(vms) > 1 << 20
    pool.run(SMALL)
    assert held_bytes(vms) < 1 << 20


def test_silence_gives_back_vms_memory_and_the_thread_that_watches_them(mlp, vms, monkeypatch):
    monkeypatch.setattr(_vm_pool, "IDLE_SECONDS", 0.01)
    pool, before = _vm_pool.VMPool(mlp, 1), _thread._count()
    burst(pool)
    (expected,) = pool.run(LARGE)
    wait_until(lambda: not pool.has_spare() and _thread._count() <= before)
    assert (len(vms), held_bytes(vms)) == (1, 0)
    np.testing.assert_array_equal(pool.run(LARGE)[0], expected)


def test_a_call_that_fails_frees_its_vm(mlp, vms):
    pool = _vm_pool.VMPool(mlp, 1)
    for _ in range(CORES + 1):
        with pytest.raises(supple.Error):
            pool.run({})
    assert len(vms) == 1


@pytest.fixture
def pool_of_one(mlp, vms, monkeypatch):
    monkeypatch.setattr(_vm_pool, "usable_cpus", lambda: 1)
    return _vm_pool.VMPool(mlp, 1)


def is_interrupted(job, step):
    """Raises KeyboardInterrupt before that bytecode of the job, if it has so many."""
    steps = itertools.count()

    def trace(frame, event, _argument):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == step:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 traces none unless some frame has asked
    sys.settrace(trace)
    try:
        job()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def test_an_interrupt_at_any_step_leaves_the_vm_free(pool_of_one):
    (expected,) = pool_of_one.run(SMALL)
    step = 0
    while is_interrupted(lambda: pool_of_one.run(SMALL), step):
        assert pool_of_one._seats.callers == 0
        np.testing.assert_array_equal(pool_of_one.run(SMALL)[0], expected)
        step += 1
    assert step > 50


def test_a_signal_handler_may_call_while_its_thread_has_the_only_vm(pool_of_one):
    class Signalling(Gate):
        def keys(self):
            signal.raise_signal(signal.SIGUSR1)
            return SMALL.keys()

    results = []
    previous = signal.signal(signal.SIGUSR1, lambda *_: results.extend(pool_of_one.run(SMALL)))
    try:
        outputs = pool_of_one.run(Signalling())
    finally:
        signal.signal(signal.SIGUSR1, previous)
    np.testing.assert_array_equal(results, outputs)


def test_a_signal_handler_may_call_and_raise_while_its_thread_waits(pool_of_one):
    gate, results = Gate(), []

    def handle(*_):
        results.extend(pool_of_one.run(SMALL))
        raise KeyboardInterrupt

    def wait_behind_and_interrupt():
        wait_until(lambda: pool_of_one._seats.callers == 2)
        behind = threads.submit(pool_of_one.run, SMALL)
        wait_until(lambda: pool_of_one._seats.callers == 3)
        signal.raise_signal(signal.SIGUSR1)
        return behind.result()

    previous = signal.signal(signal.SIGUSR1, handle)
    with ThreadPoolExecutor(3) as threads:
        try:
            first = threads.submit(pool_of_one.run, gate)
            wait_until(lambda: gate.inside)
            last = threads.submit(wait_behind_and_interrupt)
            with pytest.raises(KeyboardInterrupt):
                pool_of_one.run(SMALL)
        finally:
            signal.signal(signal.SIGUSR1, previous)
            gate.opened.set()
    np.testing.assert_array_equal(results, first.result())
    np.testing.assert_array_equal(results, last.result())
