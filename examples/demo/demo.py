"""Compiles an LSTM that has learnt to add, once, and runs it on numbers of several lengths."""

import random
import sys
import time
from pathlib import Path

import numpy as np

import supple

MODEL = Path(__file__).with_name("adder.onnx")


def add(vm: supple.VM, a: int, b: int) -> tuple[int, float]:
    """The model's idea of a + b, and the seconds that it took."""
    width = len(str(max(a, b))) + 1  # one more column, for the last carry
    inputs = {
        name: np.array([[int(digit) for digit in reversed(f"{number:0{width}}")]])
        for name, number in [("a", a), ("b", b)]
    }
    start = time.perf_counter()
    (scores,) = vm.run(inputs)
    seconds = time.perf_counter() - start
    return int("".join(str(digit) for digit in reversed(scores[0].argmax(axis=1)))), seconds


def shorten(number: int) -> str:
    text = str(number)
    return text if len(text) <= 51 else f"{text[:24]}...{text[-24:]}"


def main() -> int:
    start = time.perf_counter()
    executable = supple.compile(MODEL)
    print(f"Compiled {MODEL.name} once, in {time.perf_counter() - start:.2f} s:\n  {executable}")
    vm = supple.VM(executable)

    generator = random.Random(0)
    problems = [(27, 45), (999_999, 1)]
    for digits in [20, 50, 2000]:
        a, b = (generator.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
        problems.append((a, b))

    all_right = True
    for a, b in problems:
        answer, seconds = add(vm, a, b)
        all_right &= answer == a + b
        width = len(shorten(a + b))
        print(f"\n{len(str(a))} digits, in {seconds * 1e3:.2f} ms")
        print(f"         {shorten(a):>{width}}")
        print(f"       + {shorten(b):>{width}}")
        print(f"  LSTM   {shorten(answer):>{width}}")
        print(f"  truth  {shorten(a + b)}  {'right' if answer == a + b else 'WRONG'}")
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
