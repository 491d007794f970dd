"""The process that holds one engine with one model, and times it on request.

It imports nothing but NumPy and that engine, so that its peak memory is the engine's.
"""

import os
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from statistics import median

from harness.arrays import Arrays
from harness.engines import ENGINES, Bind, Call, Job, as_arrays
from harness.peak_memory import peak_resident_bytes

LEAST_CALLS = 3
LONG_CALL_SECONDS = 0.1  # cold caches add little to such a call, so one is enough
SETTLING_SECONDS = 0.02


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Call, seconds: float) -> float:
    end = time.perf_counter() + seconds
    times = [seconds_of(call)]
    least = 1 if times[0] > LONG_CALL_SECONDS else LEAST_CALLS
    while len(times) < least or time.perf_counter() < end:
        times.append(seconds_of(call))
    return median(times)


class Worker:
    """Each method is a request."""

    bind: Bind

    def start(self, engine: str, threads: int) -> str:
        self.engine = ENGINES[engine]
        return self.engine.start(threads)

    def compile(self, job: Job) -> float:
        start = time.perf_counter()
        self.bind = self.engine.compile(job)
        return time.perf_counter() - start

    def run(self, inputs: Arrays) -> tuple[Arrays, float]:
        call = self.bind(inputs)
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        return as_arrays(result), seconds

    def take_turn(self, inputs: Sequence[Arrays], seconds: float) -> float:
        """The median time to run each of `inputs` once."""
        calls = [self.bind(each) for each in inputs]

        def call_each() -> None:
            for call in calls:
                call()

        return median_seconds(calls[0] if len(calls) == 1 else call_each, seconds)

    def meet_shape(self, larger: Arrays, unseen: Arrays) -> tuple[float, float]:
        """The first call's time on `unseen`, straight after calls on `larger`, and the steady."""
        known, new = self.bind(larger), self.bind(unseen)
        median_seconds(known, SETTLING_SECONDS)
        return seconds_of(new), median_seconds(new, SETTLING_SECONDS)


def serve(connection: Connection) -> None:
    """Replies with what went wrong or None, the result, and the peak memory so far."""
    worker = Worker()
    while True:
        request, arguments = connection.recv()
        fault, result = None, None
        try:
            result = getattr(worker, request)(*arguments)
        except Exception as error:
            fault = str(error).strip() or type(error).__name__
        connection.send((fault, result, peak_resident_bytes()))


if __name__ == "__main__":
    # A paused group of its own gets a hang-up if the benchmark dies, and can be ended as a whole.
    os.setpgid(0, 0)
    serve(Connection(int(sys.argv[1])))
