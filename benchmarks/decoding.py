"""Times the steps of a language model that keeps its cache as a state, beside ONNX Runtime.

ONNX Runtime updates its cache in place too, through buffers that are bound as both the input and
the output. Exits with 1 if the target is missed, or if the two disagree.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import supple
from harness.accuracy import difference, excess_error
from harness.arrays import Arrays
from harness.cases import Case
from pretrained import cache
from reporting.tables import milliseconds, table, verdict

# The quantized model is judged by its distance from the first.
MODELS = "smollm2", "smollm2_int4"
PROMPTS = 32, 500, 1500
TURNS, STEPS_PER_TURN = 6, 10
THREADS = 2
LEAST_GAIN = 1.4

Feed = dict[str, NDArray[Any]]
Step = Callable[[Feed], NDArray[Any]]


def with_state(vm: supple.VM) -> Step:
    state = vm.new_state()
    return lambda feed: vm.run(feed, state=state)[0]


class BoundCache:
    def __init__(self, session: onnxruntime.InferenceSession, case: Case, length: int) -> None:
        self.session, self.binding = session, session.io_binding()
        self.binding.bind_output("logits")
        self.buffers = []  # the binding does not keep them alive
        for port, empty in zip(session.get_inputs()[2:], case.rows[0][2:], strict=True):
            _, heads, _, width = empty.shape
            zeros = np.zeros((1, heads, length, width), empty.dtype)
            self.buffers.append(buffer := onnxruntime.OrtValue.ortvalue_from_numpy(zeros))
            present = port.name.replace("past_key_values", "present")
            self.binding.bind_ortvalue_input(port.name, buffer)
            self.binding.bind_ortvalue_output(present, buffer)

    def step(self, feed: Feed) -> NDArray[Any]:
        for name, value in feed.items():
            self.binding.bind_cpu_input(name, value)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        return np.array(self.binding.get_outputs()[0].numpy())


def measure(engines: list[Step], ids: NDArray[Any], prompt: int) -> tuple[list[float], Arrays]:
    """Each engine's median seconds for a step, and its logits. They take turns."""

    def feed(start: int, stop: int) -> Feed:
        return {"input_ids": ids[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}

    times: list[list[float]] = [[] for _ in engines]
    logits: list[Arrays] = [[] for _ in engines]
    for step in engines:
        step(feed(0, prompt))
    for first in range(prompt, ids.size, STEPS_PER_TURN):
        for step, own_times, own_logits in zip(engines, times, logits, strict=True):
            time.sleep(0.2)  # until the other's threads have stopped spinning
            for position in range(first, first + STEPS_PER_TURN):
                inputs, start = feed(position, position + 1), time.perf_counter()
                result = step(inputs)
                own_times.append(time.perf_counter() - start)
                own_logits.append(result.copy())
    return [statistics.median(each) for each in times], [np.stack(each) for each in logits]


def main() -> int:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    rows, missed = [], []
    originals: dict[int, Arrays] = {}
    for name in MODELS:
        case = cache.load(name)
        session = onnxruntime.InferenceSession(case.model, options, ["CPUExecutionProvider"])
        executable = supple.compile(case.model, state={"past_key_values.*": "present.*"})
        vm = supple.VM(executable, threads=THREADS)
        for prompt in PROMPTS:
            ids = np.resize(case.rows[0][0], (1, prompt + TURNS * STEPS_PER_TURN))
            engines = [with_state(vm), BoundCache(session, case, ids.size).step]
            (ours, theirs), (got, expected) = measure(engines, ids, prompt)
            if case.original:
                fault = excess_error([got], [expected], originals[prompt])
            else:
                fault, originals[prompt] = difference([got], [expected]), [expected]
            if fault:
                raise SystemExit(f"{name} after {prompt} tokens: {fault}")
            gain = theirs / ours
            rows.append(
                [name, str(prompt), milliseconds(ours), milliseconds(theirs), f"{gain:.2f}"]
            )
            if gain < LEAST_GAIN:
                missed.append(f"{name} after {prompt} tokens: {gain:.2f} is below {LEAST_GAIN}")
    print(table(["Model", "Prompt", "Supple", "ONNX Runtime", "Ratio"], rows, text_columns=1))
    print(f"\n{verdict(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
