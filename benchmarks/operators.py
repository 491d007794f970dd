"""Times single operators and short chains beside ONNX Runtime, and lists those that lose.

Exits with 1 if a result is wrong.
"""

import argparse
import sys
import time
from collections.abc import Callable
from statistics import geometric_mean

import onnxruntime

import supple
from harness.accuracy import difference
from reporting.tables import milliseconds, table
from sweep import layers, tensors
from sweep.case import Case

FAMILIES = {
    "Products and attention": layers.products,
    "Convolutions": layers.convolutions,
    "Layers between convolutions": layers.between_convolutions,
    "Pooling": layers.pooling,
    "Recurrent layers": layers.recurrent,
    "Elementwise": tensors.elementwise,
    "Reductions and norms": tensors.reductions,
    "Moving and resampling": tensors.moves,
    "Selection": tensors.selection,
    "Fourier transforms": tensors.signals,
}
LEAST_TURNS = 5
SECONDS_PER_CASE = 0.15
LOSES_BELOW = 0.9  # closer ratios change sides between runs


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(case: Case) -> tuple[float, float]:
    """Supple's and ONNX Runtime's fastest call, of alternating ones on one thread."""
    model, feed = case.build()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    vm = supple.VM(supple.compile(model), threads=1)
    if fault := difference(vm.run(feed), session.run(None, feed)):
        raise SystemExit(f"{case.name}: {fault}")
    turns: list[tuple[float, float]] = []
    while len(turns) < LEAST_TURNS or sum(map(sum, turns)) < SECONDS_PER_CASE:
        turns.append(
            (seconds_of(lambda: vm.run(feed)), seconds_of(lambda: session.run(None, feed)))
        )
    return min(ours for ours, _ in turns), min(theirs for _, theirs in turns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases or families that have one")
    words = parser.parse_args().words or [""]
    means, losses = [], []
    for family, cases in FAMILIES.items():
        ratios = []
        for case in cases():
            if not any(word in case.name or word in family for word in words):
                continue
            ours, theirs = measure(case)
            ratios.append(theirs / ours)
            row = [case.name, milliseconds(ours), milliseconds(theirs), f"{ratios[-1]:.2f}"]
            print("{:44}{:>9}{:>9}{:>8}".format(*row), file=sys.stderr, flush=True)
            if ratios[-1] < LOSES_BELOW:
                losses.append(row)
        if ratios:
            figures = f"{geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"
            means.append([family, str(len(ratios)), *figures])
    if not means:
        parser.error(f"no case or family has any of: {', '.join(words)}")
    print(table(["Family", "Cases", "Mean", "Worst"], means), end="\n\n")
    print(table(["Case", "Supple, ms", "ONNX Runtime, ms", "Ratio"], losses))
    return 0


if __name__ == "__main__":
    sys.exit(main())
