"""Times builds that skip padding and unread outputs beside builds that compute everything.

Exits with 1 if a target is missed, or if two builds disagree.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import supple
from harness.accuracy import difference
from harness.arrays import Arrays
from models import ragged_lstm
from pretrained import cache
from reporting.tables import milliseconds, table, verdict

SKIPPING_PASSES = ["skip-padding", "hoist-slices", "skip-ended-rows"]
LEAST_WITHOUT_PADDING = 0.98
SECONDS_PER_TRIAL = 6


@dataclass(frozen=True)
class Trial:
    name: str
    label: str
    model: Path | bytes
    inputs: Arrays
    least_gain: float
    options: Mapping[str, Any] = field(default_factory=dict)
    wanted: Callable[[Arrays], Arrays] = list  # what those options leave of the results


def trials() -> Iterator[Trial]:
    generator = np.random.default_rng(0)
    embedder = cache.load("e5_small")
    ids, mask = embedder.rows[-1]
    yield Trial("e5_small", embedder.labels[-1], embedder.model, [ids, mask], 1.5)
    unpadded = [ids, np.ones_like(mask)]
    yield Trial("e5_small", "no padding", embedder.model, unpadded, LEAST_WITHOUT_PADDING)
    short = np.arange(16) < generator.integers(3, 17, (256, 1))
    rows = [np.resize(ids[:, :16], short.shape), short.astype(np.int64)]
    yield Trial("e5_small", "256 rows of 3 to 16 tokens", embedder.model, rows, 1.3)

    reranker = cache.load("reranker")
    ids, mask, kinds = reranker.rows[-1]
    yield Trial("reranker", reranker.labels[-1], reranker.model, [ids, mask, kinds], 1.5)
    yield Trial("reranker", "no padding", reranker.model, [ids, np.ones_like(mask), kinds], 1.05)

    encoder = cache.load("minilm")
    real = encoder.rows[-1][1][..., None].astype(np.float32)
    yield Trial(
        "minilm, `--zero-masked`",
        encoder.labels[-1],
        encoder.model,
        encoder.rows[-1],
        1.5,
        {"zero_masked": True},
        lambda outputs: [outputs[0] * real],
    )

    decoder = cache.load("smollm2")
    yield Trial(
        "smollm2, `--output 'logits[:, -1]'`",
        decoder.labels[0],
        decoder.model,
        decoder.rows[0],
        1.1,
        {"output": "logits[:, -1]"},
        lambda outputs: [outputs[0][:, -1]],
    )

    x = generator.standard_normal((90, 16, 300), np.float32)
    for label, lengths, least_gain in [
        ("16 rows of 5 to 90 steps", np.linspace(5, 90, 16), 1.4),
        ("no padding", np.full(16, 90), LEAST_WITHOUT_PADDING),
    ]:
        inputs = [x, lengths.astype(np.int32)]
        yield Trial("A bidirectional LSTM", label, ragged_lstm(300, 256), inputs, least_gain)


def seconds_of(vm: supple.VM, inputs: Arrays) -> float:
    vm.run(inputs)  # by its end, the other VM's threads have stopped spinning
    start = time.perf_counter()
    vm.run(inputs)
    return time.perf_counter() - start


def measure(trial: Trial) -> tuple[float, float]:
    """Of alternating calls of the full and the skipping build, the pair with the median ratio."""
    full = supple.VM(supple.compile(trial.model, disable_pass=SKIPPING_PASSES))
    skipping = supple.VM(supple.compile(trial.model, **trial.options))
    if fault := difference(skipping.run(trial.inputs), trial.wanted(full.run(trial.inputs))):
        raise SystemExit(f"{trial.name}, {trial.label}: {fault}")
    pairs: list[tuple[float, float]] = []
    while len(pairs) < 9 or 2 * sum(map(sum, pairs)) < SECONDS_PER_TRIAL:
        pairs.append((seconds_of(full, trial.inputs), seconds_of(skipping, trial.inputs)))
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]


def main() -> int:
    rows, missed = [], []
    for trial in trials():
        full, skipping = measure(trial)
        gain = full / skipping
        times = milliseconds(full), milliseconds(skipping)
        rows.append([trial.name, trial.label, *times, f"{gain:.2f}"])
        if gain < trial.least_gain:
            missed.append(f"{trial.name}, {trial.label}: {gain:.3f} is below {trial.least_gain}")
    print(table(["Model", "Input", "All computed", "Skipping", "Gain"], rows, text_columns=2))
    print(f"\n{verdict(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
