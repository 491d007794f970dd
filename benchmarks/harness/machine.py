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


def processor_name() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return str(names[0]) if names else platform.machine()


def peak_operations_per_second(threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("fma_peak.c"), Path(folder, "fma_peak.so")
        # GCC's tuning for some AMD processors would split these chains into products and sums.
        flags = "-O3 -march=native -mtune=generic -ffp-contract=fast --param=avoid-fma-max-bits=0"
        subprocess.run(
            ["gcc", *flags.split(), "-shared", "-fPIC", source, "-o", library], check=True
        )
        kernel = ctypes.CDLL(str(library)).multiply_and_add
    kernel.argtypes, kernel.restype = [ctypes.c_long], ctypes.c_long
    cpus = sorted(os.sched_getaffinity(0))

    def work(thread: int) -> int:
        # Left alone, threads this brief may share a core.
        os.sched_setaffinity(0, {cpus[thread % len(cpus)]})
        return int(kernel(ROUNDS))

    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(ATTEMPTS):
            start = time.perf_counter()
            operations = sum(pool.map(work, range(threads)))
            rates.append(operations / (time.perf_counter() - start))
    return max(rates)
