"""The processor's name, and its measured peak in float32."""

import ctypes
import os
import platform
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROUNDS = 20_000_000  # about 40 ms
ATTEMPTS = 12
# GCC's tuning for some AMD processors would split the chains into products and sums.
FLAGS = "-O3 -march=native -mtune=generic -ffp-contract=fast --param=avoid-fma-max-bits=0"


def processor_name() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return str(names[0]) if names else platform.machine()


class Peak:
    """Multiply-adds in registers, on that many threads."""

    def __init__(self, threads: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_name("fma_peak.c"), Path(folder, "fma_peak.so")
            subprocess.run(
                ["gcc", *FLAGS.split(), "-shared", "-fPIC", source, "-o", library], check=True
            )
            self.kernel = ctypes.CDLL(str(library)).multiply_and_add
        self.kernel.argtypes, self.kernel.restype = [ctypes.c_long], ctypes.c_long
        self.threads = threads
        self.cpus = sorted(os.sched_getaffinity(0))

    def work(self, thread: int) -> int:
        # Left alone, threads this brief may share a core.
        os.sched_setaffinity(0, {self.cpus[thread % len(self.cpus)]})
        return int(self.kernel(ROUNDS))

    def measure(self) -> float:
        """Operations per second."""
        with ThreadPoolExecutor(self.threads) as pool:
            start = time.perf_counter()
            operations = sum(pool.map(self.work, range(self.threads)))
            return operations / (time.perf_counter() - start)


def peak_operations_per_second(threads: int) -> float:
    peak = Peak(threads)
    return max(peak.measure() for _ in range(ATTEMPTS))
