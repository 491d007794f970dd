"""Compares each model's arena with the most bytes live at once, and its peak resident memory with
ONNX Runtime's.

Exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import supple
from harness.arrays import Arrays, input_folders, read_inputs, write_inputs
from models import BENCHMARKS, MEMORY_BENCHMARKS, Benchmark

MOST_RATIO = 1.15
MEBIBYTE = 1 << 20


def write_folder(folder: Path, benchmark: Benchmark) -> Path:
    folder.mkdir()
    (folder / "model.onnx").write_bytes(benchmark.build())
    for shape in benchmark.shapes:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        write_inputs(folder / "x".join(map(str, shape)), [x])
    return folder


def temporary_bytes(vm: supple.VM, inputs: Arrays) -> int:
    vm.run(inputs)
    usage = vm.memory_usage()
    return usage["arena_bytes"] + usage["heap_bytes"]


def arena_is_tight(model: Path, executable: supple.Executable, sets: list[Path]) -> bool:
    # Without the plan, each temporary is on the heap from its first use to its last.
    unplanned = supple.compile(model, disable_pass=["plan-memory"])
    vms = supple.VM(executable), supple.VM(unplanned)
    ratios = []
    for folder in sets:
        arena, live = (temporary_bytes(vm, read_inputs(folder)) for vm in vms)
        ratios.append(max(arena, 1) / max(live, 1))
        verdict = "" if ratios[-1] <= MOST_RATIO else f"  ABOVE {MOST_RATIO}"
        print(
            f"  {folder.name:16} arena {arena:11} B  live {live:11} B  {ratios[-1]:.3f}x{verdict}"
        )
    return max(ratios) <= MOST_RATIO


def resident_bytes(model: Path, sets: list[Path], threads: int) -> int:
    script = Path(__file__).with_name("resident.py")
    command: list[str | Path] = [sys.executable, script, str(threads), model, *sets]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure(folder: Path, threads: int, saved: Path) -> bool:
    model = folder / "model.onnx"
    sets = input_folders(folder)
    print(f"{folder.name}:")
    executable = supple.compile(model)
    executable.save(saved)
    is_tight = arena_is_tight(model, executable, sets)
    ours, theirs = (resident_bytes(file, sets, threads) / MEBIBYTE for file in (saved, model))
    verdict = "" if ours <= theirs else "  HIGHER"
    print(f"  peak resident: Supple {ours:.1f} MiB  ORT {theirs:.1f} MiB{verdict}", flush=True)
    return is_tight and ours <= theirs


def main() -> int:
    models = BENCHMARKS | MEMORY_BENCHMARKS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", choices=list(models))
    choice.add_argument(
        "folders",
        type=Path,
        nargs="*",
        default=[],
        help="other models: each has model.onnx, and sub-folders with input_0.npy and so on",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folders = options.folders or [
            write_folder(scratch / model, benchmark)
            for model, benchmark in models.items()
            if options.only in (None, model)
        ]
        missed = [
            folder.name
            for folder in folders
            if not measure(folder, options.threads, scratch / "model.supple")
        ]
    print(f"targets missed on {', '.join(missed)}" if missed else "all targets are met")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
