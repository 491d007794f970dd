"""Compares random models with ONNX Runtime, and prints each that fails, shrunk."""

import argparse
import itertools
import math
import multiprocessing
import sys
import time
from pathlib import Path

import numpy as np
import onnx

import supple
from random_onnx.maker import Maker, session_of
from random_onnx.masked import MaskedMaker
from random_onnx.steps import STEPS

# As a share of the largest magnitude in a tensor, or of 1, which is what its terms are near.
TOLERANCE = 2e-4
MOST_SECONDS = 300
AGREES = "it agrees"
NO_REFERENCE = "ONNX Runtime fails"


def maker_of(seed, left_out=()):
    return MaskedMaker(seed, left_out) if seed % 4 == 3 else Maker(seed, STEPS, left_out)


def difference(got, expected):
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"is {got.dtype}{got.shape}, not {expected.dtype}{expected.shape}"
    if got.dtype.kind == "f":
        wrong = ~(abs(got - expected) <= TOLERANCE * abs(expected).max(initial=1))
    else:
        wrong = got != expected
    return f"has {got[wrong][0]}, not {expected[wrong][0]}" if wrong.any() else None


def compare(seed, left_out, tell):
    """Tells each verdict that holds if it ends before the next."""
    maker = maker_of(seed, left_out)
    model = maker.make()
    session = session_of(model)
    references = [session.run(None, feed) for feed in maker.feeds]
    tell("it crashes or hangs")
    try:
        vm = supple.VM(supple.compile(model.SerializeToString()), threads=2)
        for feed, reference in zip(maker.feeds, references, strict=True):
            for number, pair in enumerate(zip(vm.run(feed), reference, strict=True)):
                if problem := difference(*pair):
                    return tell(f"at {feed['x'].shape}, output {number} {problem}")
    except Exception as error:
        return tell(f"{type(error).__name__}: {error}")
    return tell(AGREES)


def verdict_on(seed, left_out=()):
    """Tries a model in a process of its own, since either engine may crash."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=compare, args=(seed, left_out, sender.send)
    )
    child.start()
    child.join(MOST_SECONDS)
    child.kill()
    child.join()
    verdict = NO_REFERENCE
    while receiver.poll():
        verdict = receiver.recv()
    return verdict


def failure_of(seed, left_out=()):
    verdict = verdict_on(seed, left_out)
    return None if verdict in (AGREES, NO_REFERENCE) else verdict


def shrink(seed):
    """The steps that can be left out of a model that fails."""
    left_out = set()
    while True:
        before = len(left_out)
        maker = maker_of(seed, left_out)
        maker.make()
        for key in reversed(maker.steps):
            if failure_of(seed, left_out | {key}):
                left_out.add(key)
        if len(left_out) == before:
            return left_out


def main(words=None):
    parser = argparse.ArgumentParser(prog="random_onnx", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="stop after so many models")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after so long")
    parser.add_argument("--save", type=Path, help="write the models that fail to this folder")
    arguments = parser.parse_args(words)
    np.seterr(all="ignore")
    end = time.monotonic() + arguments.seconds
    tried = agreed = failed = 0
    for seed in itertools.islice(itertools.count(arguments.first), arguments.count):
        if time.monotonic() > end:
            break
        tried += 1
        verdict = verdict_on(seed)
        agreed += verdict == AGREES
        if verdict not in (AGREES, NO_REFERENCE):
            failed += 1
            left_out = shrink(seed)
            model = maker_of(seed, left_out).make()
            text = "\n".join(line[:200] for line in onnx.printer.to_text(model).splitlines())
            print(f"seed {seed}: {failure_of(seed, left_out)}\n{text}\n", flush=True)
            if arguments.save:
                onnx.save(model, arguments.save / f"{seed}.onnx")
    print(f"{tried} models from seed {arguments.first}: {agreed} agree, {failed} failed")
    # Those that ONNX Runtime can't run prove nothing.
    return 0 if failed == 0 and agreed > 0.9 * tried else 1


if __name__ == "__main__":
    sys.exit(main())
