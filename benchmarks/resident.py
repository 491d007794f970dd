"""Runs one engine on some input sets, and prints this process's peak resident bytes.

It imports nothing but NumPy and that engine, as a deployed program would.
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

Run = Callable[[list[np.ndarray]], object]


def read_inputs(folder: Path) -> list[np.ndarray]:
    """The files input_0.npy, input_1.npy and so on, which are in the model's order."""
    count = len(list(folder.glob("input_*.npy")))
    return [np.load(folder / f"input_{i}.npy") for i in range(count)]


def load_supple(path: Path, threads: int) -> Run:
    import supple

    return supple.VM(supple.load(path), threads=threads).run


def load_onnxruntime(path: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("threads", type=int)
    parser.add_argument("model", type=Path, help="an .onnx or a .supple file")
    parser.add_argument("sets", type=Path, nargs="+")
    options = parser.parse_args()
    load = load_onnxruntime if options.model.suffix == ".onnx" else load_supple
    run = load(options.model, options.threads)
    for folder in options.sets:
        run(read_inputs(folder))
    # getrusage would include the peak of the parent, from before the exec.
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    print(int(peak[0]) * 1024)


if __name__ == "__main__":
    main()
