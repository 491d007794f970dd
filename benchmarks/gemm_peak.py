"""Times a transformer's linear layers, with their epilogues, beside the processor's peak."""

import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import supple
from harness import machine
from reporting.tables import table
from sweep.case import Case, Weights

ROWS = [128, 512, 2048]
LAYERS = [(384, 1536, "Gelu"), (1536, 384, "residual"), (768, 768, "bias"), (768, 3072, "Gelu")]
EPILOGUES = {"bias": "Identity(s)", "Gelu": "Gelu(s)", "residual": "Add(s, r)"}
THREADS = 2
TURNS = 25
SECONDS_PER_TURN = 0.02


def rate_of(call: Callable[[], object], operations: int) -> float:
    call()
    calls, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS_PER_TURN:
        call()
        calls += 1
    return calls * operations / seconds


def main() -> int:
    peak = machine.Peak(THREADS)
    lines = []
    for depth, columns, epilogue in LAYERS:
        line = [f"{depth} x {columns}, {epilogue}"]
        for rows in ROWS:
            values = {"x": f"m={rows} {depth}", "w": Weights(depth, columns), "b": Weights(columns)}
            if epilogue == "residual":
                values["r"] = f"m={rows} {columns}"
            nodes = f"p = MatMul(x, w) s = Add(p, b) y = {EPILOGUES[epilogue]}"
            model, feed = Case(epilogue, nodes, 20, **values).build()
            call = partial(supple.VM(supple.compile(model), threads=THREADS).run, feed)
            operations = 2 * rows * depth * columns
            shares = [rate_of(call, operations) / peak.measure() for _ in range(TURNS)]
            line.append(f"{median(shares):.0%}")
        lines.append(line)
    print(table(["K x N, epilogue", *(f"{rows} rows" for rows in ROWS)], lines))
    return 0


if __name__ == "__main__":
    sys.exit(main())
