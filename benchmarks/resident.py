"""Runs one engine on some input sets, and prints this process's peak resident bytes.

It imports nothing but NumPy and that engine, as a deployed program would.
"""

import argparse
from pathlib import Path

from harness.arrays import read_inputs
from harness.engines import load_onnxruntime, load_supple
from harness.peak_memory import peak_resident_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("threads", type=int)
    parser.add_argument("model", type=Path, help="an .onnx or a .supple file")
    parser.add_argument("sets", type=Path, nargs="+")
    options = parser.parse_args()
    load = load_onnxruntime if options.model.suffix == ".onnx" else load_supple
    bind = load(options.model, options.threads)
    for folder in options.sets:
        bind(read_inputs(folder))()
    print(peak_resident_bytes())


if __name__ == "__main__":
    main()
