"""Measures what fusion and memory planning are worth, across sequence lengths, and plots it."""

import argparse
import statistics
import time

import matplotlib.pyplot as plt
import numpy as np
import onnx

import supple

WIDTH = 128
LEFT_OUT = {
    "all passes": [],
    "no fusion": ["fuse", "fuse-stages", "fuse-rows"],
    "no memory planning": ["overwrite-dead-inputs", "plan-memory"],
    "neither": ["fuse", "fuse-stages", "fuse-rows", "overwrite-dead-inputs", "plan-memory"],
}


def transformer_block() -> bytes:
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        main (float[seq, {WIDTH}] x) => (float[seq, {WIDTH}] y) {{
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  keys = Transpose(k)
            scores = MatMul(q, keys)  shares = Softmax(scores)  mixed = MatMul(shares, v)
            sum = Add(x, mixed)  normal = LayerNormalization(sum, gain)
            wide = MatMul(normal, up)  active = Gelu(wide)  narrow = MatMul(active, down)
            y = Add(sum, narrow)
        }}""")
    square = (WIDTH, WIDTH)
    shapes = {"wq": square, "wk": square, "wv": square, "gain": (WIDTH,)}
    shapes |= {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.standard_normal(shape, np.float32) / WIDTH
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model.SerializeToString()


def compile_without(model: bytes, passes: list[str]) -> supple.Executable:
    pipeline = supple.Pipeline()
    for name in passes:
        pipeline.remove(name)
    return supple.compile(model, pipeline=pipeline)


def measure(executables: list[supple.Executable], length: int, rounds: int) -> list[list[float]]:
    """The median milliseconds of each, and the MiB that it keeps for temporaries."""
    x = np.random.default_rng(1).standard_normal((length, WIDTH), np.float32)
    vms = [supple.VM(executable) for executable in executables]
    results = [vm.run([x])[0] for vm in vms]
    for result in results:  # a build that is wrong has no speed worth knowing
        np.testing.assert_allclose(result, results[0], atol=1e-4)
    times: list[list[float]] = [[] for _ in vms]
    for _ in range(rounds):  # in turns, so that a busy moment slows them all
        for vm, own in zip(vms, times, strict=True):
            vm.run([x])
            start = time.perf_counter()
            vm.run([x])
            own.append(time.perf_counter() - start)
    return [
        [statistics.median(own) * 1e3, vm.memory_usage()["held_bytes"] / 2**20]
        for vm, own in zip(vms, times, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[16, 64, 256, 1024, 2048])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--plot", default="ablation.svg")
    options = parser.parse_args()

    model = transformer_block()
    executables = [compile_without(model, passes) for passes in LEFT_OUT.values()]
    table = np.array([measure(executables, length, options.rounds) for length in options.lengths])

    figure, (speed, memory) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    for name, marker, rows in zip(LEFT_OUT, "os^x", table.swapaxes(0, 1), strict=True):
        speed.plot(options.lengths, rows[:, 0] / table[:, 0, 0], marker=marker, label=name)
        memory.plot(options.lengths, rows[:, 1], marker=marker)
        for length, (milliseconds, mebibytes) in zip(options.lengths, rows, strict=True):
            print(f"{name:20} seq={length:<6} {milliseconds:9.3f} ms {mebibytes:8.2f} MiB")
    speed.set(xscale="log", xlabel="sequence length", ylabel="time, relative to all passes")
    memory.set(xscale="log", yscale="log", xlabel="sequence length", ylabel="temporaries (MiB)")
    speed.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
