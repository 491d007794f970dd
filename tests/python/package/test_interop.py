"""DLPack, pickling, stopping a call, and what an executable tells of itself."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import models
import supple
from command import error_of
from models import normal

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"

ENDLESS = """fn main(x: f32[4], trips: i64[]) {
  $n = read_integer(trips)
  y = loop t in max($n, 0) (h = x) { next = tanh(h)  yield next }
  return y }"""


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_dlpack_inputs_and_outputs_are_not_copied():
    vm = supple.VM(supple.compile(models.identity("float")))
    x, y = normal(8, 256, 256), np.zeros((8, 256, 256), np.float32)
    tracemalloc.start()
    vm.run([OnlyDLPack(x)], out=[OnlyDLPack(y)])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("onnx_type", ["bool", "uint8", "int16", "int64", "float16", "double"])
def test_dlpack_takes_each_type_and_strides(onnx_type):
    x = np.arange(24).reshape(2, 3, 4).astype(onnx_type)[:, ::2].transpose(2, 0, 1)
    (y,) = supple.VM(supple.compile(models.identity(onnx_type))).run([OnlyDLPack(x)])
    assert y.dtype == x.dtype
    np.testing.assert_array_equal(y, x)


def test_read_only_memory_is_an_input_but_no_output():
    vm = supple.VM(supple.compile(models.identity("float")))
    fixed = normal(1, 2, 3)
    fixed.flags.writeable = False
    np.testing.assert_array_equal(vm.run([OnlyDLPack(fixed)])[0], fixed)
    with pytest.raises(supple.Error, match="writable"):
        vm.run([normal(1, 2, 3)], out=[OnlyDLPack(fixed)])


def test_ports_describe_the_signature():
    executable = supple.compile(models.lookup())
    described = [(p.name, p.dtype, p.shape, p.kind) for p in executable.inputs]
    assert described == [
        ("pixels", "float32", ("n", 3), "tensor"),
        ("ids", "int64", ("n",), "tensor"),
    ]
    assert repr(executable.outputs[1]) == "<supple.Port rows: f32[n, 3]>"


def test_an_executable_pickles_to_another_process():
    executable = supple.compile(models.mlp())
    x = normal(5, 37)
    script = (
        "import pickle, sys, supple; executable, x = pickle.load(sys.stdin.buffer);"
        "pickle.dump(supple.VM(executable).run([x]), sys.stdout.buffer)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps((executable, x)),
        stdout=subprocess.PIPE,
        env=models.environment(),
        check=True,
    )
    expected = supple.VM(copy.deepcopy(executable)).run([x])
    np.testing.assert_array_equal(pickle.loads(done.stdout), expected)


def test_a_damaged_pickle_is_refused():
    content = bytearray(pickle.dumps(supple.compile(models.mlp())))
    content[len(content) // 2] ^= 1
    with pytest.raises(supple.Error, match="damaged"):
        pickle.loads(content)


def interrupted(action):
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            action()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@pytest.fixture
def endless(tmp_path):
    (tmp_path / "loop.sir").write_text(ENDLESS)
    return supple.VM(supple.compile(tmp_path / "loop.sir"))


def test_ctrl_c_stops_a_loop_and_the_vm_still_works(endless):
    x = normal(4)
    interrupted(lambda: endless.run([x, np.array(2**62)]))
    models.assert_close(endless.run([x, np.array(1)])[0], np.tanh(x))


def test_a_timeout_stops_one_call(endless):
    x = normal(4)
    for out in [None, [normal(4)]]:
        with pytest.raises(supple.Error, match=r"time limit of 0\.01 s"):
            endless.run([x, np.array(2**62)], out=out, timeout=0.01)
    endless.run([x, np.array(10**6)])
    with pytest.raises(supple.Error, match="above 0"):
        endless.run([x, np.array(1)], timeout=0)


def test_a_timeout_covers_the_wait_for_another_threads_call(endless):
    def call_until_it_waits():
        while not other.done():
            endless.run([normal(4), np.array(1)], timeout=0.2)

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(endless.run, [normal(4), np.array(2**62)], timeout=60)
        with pytest.raises(supple.Error, match=r"0\.2 s while it waited for this VM"):
            call_until_it_waits()
        while not wait([other], timeout=0.01).done:
            endless.cancel()


def test_another_thread_cancels_a_call(endless):
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(endless.run, [normal(4), np.array(2**62)])
        while not wait([call], timeout=0.01).done:
            endless.cancel()
    assert "cancelled" in str(call.exception())


@pytest.mark.usefixtures("in_empty_folder")
def test_the_command_takes_a_timeout():
    Path("loop.sir").write_text(ENDLESS)
    np.savez("in.npz", x=normal(4), trips=2**62)
    flags = ["--inputs", "in.npz", "-o", "out.npz", "--timeout"]
    assert "time limit of 0.05 s" in error_of("run", "loop.sir", *flags, "0.05")
    assert "--timeout" in error_of("run", "loop.sir", *flags, "0", status=2)
    assert not Path("out.npz").exists()


def test_a_signal_handler_cannot_enter_the_vm_that_it_interrupts(endless):
    previous = signal.signal(signal.SIGALRM, lambda *_: endless.run([normal(4), np.array(1)]))
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(supple.Error, match="a signal handler can't use this VM"):
            endless.run([normal(4), np.array(2**62)])
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_stops_a_compile_and_the_next_one_works():
    layers = "".join(
        f"v{i + 1} = Softmax(w{i})  w{i + 1} = MatMul(v{i + 1}, m) " for i in range(20000)
    )
    long = models.parse("(float[n,8] w0) => (float[n,8] w20000)", layers, m=(8, 8))
    interrupted(lambda: supple.compile(long))
    models.assert_matches_onnxruntime(
        supple.VM(supple.compile(models.mlp())), models.mlp(), {"x": normal(2, 37)}
    )


@pytest.mark.full
def test_the_ray_example_on_a_local_cluster():
    done = subprocess.run(
        [sys.executable, EXAMPLES / "ray_data.py"],
        stdout=subprocess.PIPE,
        text=True,
        env=models.environment() | {"RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"},
        timeout=600,
        check=True,
    )
    assert "2000 of 2000 sums are right" in done.stdout
