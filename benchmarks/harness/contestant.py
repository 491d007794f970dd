"""Drives a worker process, which is paused between requests so that its threads can't spin."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Sequence
from typing import Any

from harness import accuracy
from harness.arrays import Arrays
from harness.engines import SUPPLE, Job
from harness.reference import Sample
from harness.results import REFUSED, Gap

# Not charged to the time limit: PyTorch's first import from a cold disk is slow.
IMPORT_SECONDS = 120


class Contestant:
    """One engine with one model. A Gap stands in for any figure that it can't get."""

    def __init__(self, engine: str, job: Job, limit: float) -> None:
        self.engine, self.job, self.limit = engine, job, limit
        self.spent = 0.0
        self.version = ""
        self.peak_bytes = 0
        self.errors: list[float] = []  # against the float32 model, at each sample checked
        self.ended: Gap | None = None

    def __enter__(self) -> "Contestant":
        self.folder = tempfile.TemporaryDirectory()
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "harness.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                cwd=self.folder.name,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.connection.close()
        self.folder.cleanup()

    def kill(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):  # it may not have its group yet
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()

    def end(self, why: Gap) -> Gap:
        self.kill()
        self.ended = why
        return why

    def ask(self, request: str, *arguments: object, failure: str = "fails") -> Any:  # noqa: ANN401
        if self.ended:
            return self.ended
        start = time.perf_counter()
        os.kill(self.process.pid, signal.SIGCONT)
        try:
            self.connection.send((request, arguments))
            patience = IMPORT_SECONDS if request == "start" else max(self.limit - self.spent, 0)
            if not self.connection.poll(patience):
                return self.end(Gap("time limit", f"it used up its {self.limit:g} s for the model"))
            fault, result, self.peak_bytes = self.connection.recv()
        except (EOFError, ConnectionError):
            return self.end(Gap("crashes", f"its process ended with status {self.process.wait()}"))
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if request != "start":
            self.spent += time.perf_counter() - start
        return Gap(failure, textwrap.shorten(fault, 200, placeholder=" ...")) if fault else result

    def compile(self) -> float | Gap:
        version = self.ask("start", self.engine, self.job.threads, failure="not installed")
        if isinstance(version, Gap):
            return self.end(version)
        self.version = version
        seconds: float | Gap = self.ask("compile", self.job, failure=REFUSED)
        return self.end(seconds) if isinstance(seconds, Gap) else seconds

    def check(self, samples: Sequence[Sample]) -> float | Gap:
        """The time to run each sample once, if the results are right."""
        total = 0.0
        for sample in samples:
            reply = self.ask("run", sample.inputs)
            if isinstance(reply, Gap):
                return reply
            outputs, seconds = reply
            if fault := self.judge(outputs, sample):
                return Gap("wrong", f"at {sample.label}, {fault}")
            total += seconds
        return total

    def judge(self, outputs: Arrays, sample: Sample) -> str | None:
        """What is wrong with `outputs`, if anything."""
        if sample.originals is None:
            return accuracy.difference(outputs, sample.outputs)
        if fault := accuracy.type_difference(outputs, sample.outputs):
            return fault
        self.errors.append(accuracy.relative_error(outputs[0], sample.originals[0]))
        # Other engines' int8 kernels saturate on some processors. Their users get that speed, so
        # they are timed all the same, and the report shows their error.
        if self.engine != SUPPLE:
            return None
        return accuracy.excess_error(outputs, sample.outputs, sample.originals)

    def take_turn(self, samples: Sequence[Sample], seconds: float) -> float | Gap:
        result: float | Gap = self.ask("take_turn", [each.inputs for each in samples], seconds)
        return result

    def meet_shape(self, larger: Arrays, unseen: Sample) -> tuple[float, float] | Gap:
        """The first call's time and the steady time, if the results are right."""
        times: tuple[float, float] | Gap = self.ask("meet_shape", larger, unseen.inputs)
        checked = times if isinstance(times, Gap) else self.check([unseen])
        return checked if isinstance(checked, Gap) else times
