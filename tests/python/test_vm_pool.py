"""How many VMs a session of `supple.onnxruntime` has, and how much memory they keep."""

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
        wait_until(lambda: len(gate.inside) + len(pool._queue) == callers)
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
    pool, before = _vm_pool.VMPool(mlp, 1), set(threading.enumerate())
    burst(pool)
    (expected,) = pool.run(LARGE)
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert (len(vms), held_bytes(vms)) == (1, 0)
    np.testing.assert_array_equal(pool.run(LARGE)[0], expected)


def test_a_call_that_fails_frees_its_vm(mlp, vms):
    pool = _vm_pool.VMPool(mlp, 1)
    for _ in range(CORES + 1):
        with pytest.raises(supple.Error):
            pool.run({})
    assert len(vms) == 1
