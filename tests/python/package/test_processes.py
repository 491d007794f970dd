"""Files that are overwritten while in use, and forks and exits at a bad moment."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import onnx
import pytest

import models
import supple
import supple.onnxruntime as ort
from command import succeed
from models import normal

pytestmark = [
    pytest.mark.usefixtures("in_empty_folder"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

X = normal(2000, 37)


@pytest.fixture(scope="module")
def mlp():
    return supple.compile(models.mlp())


@pytest.fixture(scope="module")
def expected(mlp):
    return supple.VM(mlp).run([X])[0]


def is_mapped(name):
    return os.path.realpath(name) in Path("/proc/self/maps").read_text()


def test_a_loaded_file_may_be_overwritten(mlp, expected):
    mlp.save("live.supple")
    executable = supple.load("live.supple")
    supple.compile(models.lookup()).save("other.supple")
    shutil.copyfile("other.supple", "live.supple")
    np.testing.assert_array_equal(supple.VM(executable).run([X])[0], expected)


def test_mapping_is_an_option(mlp, expected):
    mlp.save("m.supple")
    for mmap in [False, True]:
        vm = supple.VM(supple.load("m.supple", mmap=mmap))
        assert is_mapped("m.supple") == mmap
        np.testing.assert_array_equal(vm.run([X])[0], expected)
    np.save("x.npy", X)
    succeed("run", "m.supple", "--mmap", "--input", "x=x.npy", "-o", "y.npz")
    np.testing.assert_array_equal(np.load("y.npz")["y"], expected)


def test_external_data_may_be_overwritten_after_the_compile():
    table = normal(500, 8)
    content = models.parse("(int64[n] i) => (float[n,8] y)", "y = Gather(t, i)", t=table)
    onnx.save(onnx.load_from_string(content), "m.onnx", save_as_external_data=True, location="data")
    vm = supple.VM(supple.compile("m.onnx"))
    os.truncate("data", 0)
    np.testing.assert_array_equal(vm.run([np.array([499])])[0], table[[499]])


def holds_in_a_child(job):
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            job()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@contextlib.contextmanager
def repeating(job, threads):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            job()

    others = [threading.Thread(target=repeat) for _ in range(threads)]
    for thread in others:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in others:
            thread.join()


def assert_children_can_too(job, threads=1, children=6):
    with repeating(job, threads):
        for i in range(children):
            time.sleep(0.01 * (1 + i))
            assert holds_in_a_child(job)


def test_a_child_calls_a_vm_that_other_threads_were_using(mlp, expected):
    vm = supple.VM(mlp, threads=2)
    assert_children_can_too(lambda: np.testing.assert_array_equal(vm.run([X])[0], expected), 2)


def test_a_child_calls_a_session_whose_vms_were_all_busy(expected, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", "")
    monkeypatch.setattr(supple._vm_pool, "usable_cpus", lambda: 2)
    session = ort.InferenceSession(models.mlp())
    assert_children_can_too(
        lambda: np.testing.assert_array_equal(session.run(None, {"x": X})[0], expected), 5
    )


inherited = {}


def call_inherited(x):
    return inherited["session"].run(None, {"x": x})[0]


def test_a_pool_of_forked_workers_beside_a_busy_thread(expected, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", "")
    inherited["session"] = ort.InferenceSession(models.mlp())
    with (
        repeating(lambda: call_inherited(X), 3),
        multiprocessing.get_context("fork").Pool(3) as pool,
    ):
        results = pool.map_async(call_inherited, [X] * 6).get(60)
    inherited.clear()
    np.testing.assert_array_equal(results, [expected] * 6)


def test_a_child_compiles_although_another_thread_was():
    def job():
        vm = supple.VM(supple.compile(content, prove=True))
        assert vm.run([np.ones((1, 3), np.float32), np.array([1])])[1].tolist() == [[3, 4, 5]]

    content = models.lookup()
    assert_children_can_too(job)


def test_a_fork_does_not_wait_for_a_whole_compile():
    inside, forked = threading.Event(), threading.Event()

    def hold(_text):
        inside.set()
        forked.wait()

    pipeline = supple.Pipeline()
    pipeline.insert_after(next(iter(pipeline)), "hold", hold)
    thread = threading.Thread(target=lambda: supple.compile(models.lookup(), pipeline=pipeline))
    thread.start()
    try:
        assert inside.wait(60)
        assert holds_in_a_child(lambda: supple.compile(models.lookup()))
    finally:
        forked.set()
        thread.join()


def test_a_child_compiles_although_another_thread_was_loading_the_compiler(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.lookup())
    script = """if True:
        import os, signal, sys, threading, time, supple
        inside = threading.Event()
        def hold(event, arguments):
            if event == "import" and arguments[0] == "supple._compiler" and not inside.is_set():
                inside.set()
                time.sleep(0.2)
        sys.addaudithook(hold)
        threading.Thread(target=supple.compile, args=["m.onnx"]).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(60)
            supple.compile("m.onnx")
            os._exit(0)
        sys.exit(os.wait()[1] != 0)"""
    subprocess.run([sys.executable, "-c", script], env=models.environment(), check=True)


def test_a_child_of_another_thread_can_be_interrupted():
    content = models.parse(
        "(float[n,1] a, float[1,n] b) => (float y)",
        "d = Sub(a, b)  e = Tanh(d)  y = ReduceMax<keepdims=0>(e)",
    )
    vm, x, results = supple.VM(supple.compile(content)), normal(1 << 22, 1), []

    def job():
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        with pytest.raises(KeyboardInterrupt):
            vm.run([x, x.T])

    thread = threading.Thread(target=lambda: results.append(holds_in_a_child(job)))
    thread.start()
    thread.join()
    assert results == [True]


def test_a_daemon_that_closed_its_descriptors_loads_the_right_kernels(mlp, expected):
    def job():
        os.closerange(3, 4096)
        first = supple.VM(supple.compile(models.lookup()))
        os.closerange(3, 4096)
        np.testing.assert_array_equal(supple.VM(supple.load("m.supple")).run([X])[0], expected)
        del first

    mlp.save("m.supple")
    assert holds_in_a_child(job)


@pytest.mark.parametrize(
    "job",
    [
        "vm.run([x])",
        "vm.run([x[::-1]])",
        "session.run(None, {'x': x})",
        "supple.compile('m.onnx')",
        "supple.compile('m.onnx', pipeline=dawdling)",
        "supple.load('m.supple').save('copy.supple')",
    ],
)
def test_a_process_exits_while_daemon_threads_work(mlp, job):
    Path("m.onnx").write_bytes(models.mlp())
    mlp.save("m.supple")
    script = f"""if True:
        import threading, time, numpy as np, supple, supple.onnxruntime as ort
        vm, x = supple.VM(supple.load("m.supple")), np.ones((2000, 37), np.float32)
        session = ort.InferenceSession("m.onnx") if "session" in {job!r} else None
        def dawdle(text):
            while True:
                time.sleep(0.001)
        dawdling = supple.Pipeline()
        dawdling.insert_after(next(iter(dawdling)), "dawdle", dawdle)
        def repeat():
            while True:
                {job}
        for _ in range(4):
            threading.Thread(target=repeat, daemon=True).start()
        time.sleep(0.1)"""
    environment = models.environment() | {"SUPPLE_CACHE_DIR": ""}
    ended = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_listing_external_data_does_not_read_it():
    size = 64 << 20
    weight = onnx.TensorProto(name="t", data_type=onnx.TensorProto.UINT8, dims=[size])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="data")
    model = onnx.load_from_string(models.parse("(int64[n] i) => (uint8[n] y)", "y = Gather(t, i)"))
    model.graph.initializer.append(weight)
    Path("m.onnx").write_bytes(model.SerializeToString())
    with Path("data").open("wb") as file:
        file.truncate(size)

    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    before = bytes_read()
    assert supple._cache._data_locations("m.onnx") == ["data"]
    assert bytes_read() - before < size // 2
