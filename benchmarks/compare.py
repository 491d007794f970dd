"""Times `supple compile`, then one symbolic executable per model beside ONNX Runtime.

Exits with 1 if a result is wrong or a target is missed. Run it on an otherwise idle machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnxruntime

import supple
from models import BENCHMARKS, Benchmark

COMMAND = Path(__file__).parent.parent / "build/bin/supple"
LEAST_MEAN_RATIO = 0.9
LEAST_RATIO = 0.6
TURNS = 7
TURN_SECONDS = 0.15
# ONNX Runtime's idle threads spin for a while, and would take a core from the other engine.
PAUSE_SECONDS = 0.15


def median_seconds(call: Callable[[], object]) -> float:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    while len(times) < 3 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def measure(
    name: str, benchmark: Benchmark, threads: int, folder: Path
) -> tuple[bool, list[float]]:
    """Whether the model compiled in time, and ONNX Runtime's time over Supple's at each shape."""
    model, executable = folder / f"{name}.onnx", folder / f"{name}.supple"
    model.write_bytes(benchmark.build())
    start = time.perf_counter()
    subprocess.run([COMMAND, "compile", model, "-o", executable], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    print(f"{name}: compiled in {seconds:.2f} s; the target is {benchmark.most_compile_seconds} s")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    vm = supple.VM(supple.load(executable), threads=threads)
    ratios = []
    for shape in benchmark.shapes:
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        calls = partial(session.run, None, feeds), partial(vm.run, feeds)
        (expected,), (got,) = (call() for call in calls)
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-4 * np.abs(expected).max())
        turns = [[median_seconds(call) for call in calls] for _ in range(TURNS)]
        theirs, ours = np.min(turns, axis=0) * 1e3
        ratios.append(theirs / ours)
        print(f"  {shape!s:20} ORT {theirs:8.3f} ms  Supple {ours:8.3f} ms  {ratios[-1]:5.2f}x")
    return seconds <= benchmark.most_compile_seconds, ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", choices=list(BENCHMARKS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = [
            measure(name, benchmark, options.threads, Path(folder))
            for name, benchmark in BENCHMARKS.items()
            if options.only in (None, name)
        ]
    mean = geometric_mean(geometric_mean(ratios) for _, ratios in results)
    worst = min(min(ratios) for _, ratios in results)
    print(f"against ONNX Runtime {onnxruntime.__version__}: mean {mean:.2f}x, worst {worst:.2f}x")
    in_time = all(compiled_in_time for compiled_in_time, _ in results)
    return 0 if in_time and mean >= LEAST_MEAN_RATIO and worst >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
