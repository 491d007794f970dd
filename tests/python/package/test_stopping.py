"""A call stops within its last kernel, which would otherwise run long and then return normally."""

import functools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import models
import supple
from command import error_of
from models import normal


def convolution():
    """Many small tasks."""
    content = models.parse(
        "(float[1,16,n] x) => (float[?,?,?] y)", "y = Conv(x, w)", w=(16, 16, 4096)
    )
    return content, [normal(1, 16, 4100)], [np.zeros((1, 16, 1 << 20), np.float32)]


def sum_over_pairs():
    """One task."""
    content = models.parse(
        "(float[n,1] a, float[1,n] b) => (float y)",
        "d = Sub(a, b)  e = Tanh(d)  y = ReduceMax<keepdims=0>(e)",
    )
    return content, *([normal(n, 1), normal(1, n)] for n in (9, 1 << 18))


def huge_box():
    """The data make it long."""
    content = models.parse(
        "(float[1,2,8,8] x, float[1,4] boxes, int64[1] image) => (float[?,?,?,?] y)",
        "y = RoiAlign<output_height=2, output_width=2>(x, boxes, image)",
    )
    boxes = [np.float32([[0, 0, side, side]]) for side in (5, 2e5)]
    return content, *([normal(1, 2, 8, 8), box, np.array([0])] for box in boxes)


CASES = [convolution, sum_over_pairs, huge_box]


@functools.cache
def prepared(case):
    content, short, long = case()
    return supple.compile(content), short, long


def stops_and_still_works(case, threads, stop):
    executable, short, long = prepared(case)
    vm = supple.VM(executable, threads)
    (expected,) = vm.run(short)
    stop(vm, long)
    np.testing.assert_array_equal(vm.run(short)[0], expected)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_a_time_limit(case, threads):
    def stop(vm, inputs):
        with pytest.raises(supple.Error, match="time limit"):
            vm.run(inputs, timeout=0.1)

    stops_and_still_works(case, threads, stop)


@pytest.mark.parametrize("case", CASES)
def test_cancel(case):
    def stop(vm, inputs):
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(vm.run, inputs)
            while not wait([call], timeout=0.1).done:
                vm.cancel()
        assert "cancelled" in str(call.exception())

    stops_and_still_works(case, 2, stop)


@pytest.mark.parametrize("case", CASES)
def test_a_signal_handler_runs_within_a_kernel_and_may_stop_it(case):
    def stop(vm, inputs):
        signals = []

        def handle(*_):
            signals.append(1)
            if len(signals) == 2:
                raise KeyboardInterrupt
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()

        previous = signal.signal(signal.SIGINT, handle)
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                vm.run(inputs)
        finally:
            signal.signal(signal.SIGINT, previous)

    stops_and_still_works(case, 2, stop)


@pytest.mark.usefixtures("in_empty_folder")
def test_the_commands_time_limit():
    executable, _, long = prepared(sum_over_pairs)
    executable.save("m.supple")
    np.savez("in.npz", a=long[0], b=long[1])
    flags = ["--inputs", "in.npz", "-o", "out.npz", "--timeout", "0.1"]
    assert "time limit" in error_of("run", "m.supple", *flags)


@pytest.mark.parametrize("length", [5, 1 << 20, (1 << 20) + 77, 10_000_019])
def test_a_loop_that_runs_in_chunks_takes_each_element_once(length):
    x = np.arange(length, dtype=np.int64) % 1009
    sums, total = running_sums().run([x])
    np.testing.assert_array_equal(sums, x.cumsum())
    assert total == x.sum()


@functools.cache
def running_sums():
    content = models.parse(
        "(int64[n] x) => (int64[n] sums, int64 total)",
        "sums = CumSum(x, axis)  total = ReduceSum<keepdims=0>(x)",
        axis=np.array(0),
    )
    return supple.VM(supple.compile(content))
