"""Checks that a long graph compiles in linear time, and that many VMs share few cores well.

Exits with 1 if a target is missed.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import supple
from models import BENCHMARKS, Graph
from reporting.tables import verdict

MOST_GROWTH = 1.5  # of the time per node, over ten times the nodes
LEAST_THROUGHPUT = 0.75  # of eight VMs together, as a share of one's alone


def long_graph(count: int) -> bytes:
    g = Graph()
    y = "x"
    for i in range(count):
        y = g.op("Add", y, "x") if i % 3 == 1 else g.op("Neg" if i % 3 else "Tanh", y)
    return g.finish(["n"], y)


def seconds_per_node(count: int) -> float:
    model = long_graph(count)
    start = time.perf_counter()
    supple.compile(model)
    seconds = time.perf_counter() - start
    print(f"{count} nodes compile in {seconds:.1f} s", flush=True)
    return seconds / count


def calls_per_second(executable: supple.Executable, x: np.ndarray, callers: int) -> float:
    seconds = 1.5
    vms = [supple.VM(executable) for _ in range(callers)]
    start = time.perf_counter()

    def serve(vm: supple.VM) -> int:
        calls = 0
        while time.perf_counter() < start + seconds:
            vm.run([x])
            calls += 1
        return calls

    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(serve, vms)) / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000, help="of the longer graph")
    options = parser.parse_args()
    missed = []
    for name, benchmark in BENCHMARKS.items():
        executable = supple.compile(benchmark.build())
        x = np.random.default_rng(0).standard_normal(benchmark.shapes[-1], np.float32)
        share = calls_per_second(executable, x, 8) / calls_per_second(executable, x, 1)
        print(f"{name}: eight VMs serve {share:.2f} times the calls of one", flush=True)
        if share < LEAST_THROUGHPUT:
            missed.append(f"{name} under eight VMs")
    short, long = (seconds_per_node(count) for count in [options.nodes // 10, options.nodes])
    if long > MOST_GROWTH * short:
        missed.append(f"the time per node grows {long / short:.2f} times")
    print(verdict(missed))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
