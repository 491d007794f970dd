"""Prepares each pretrained model once, as a folder in the user's cache."""

import os
import pkgutil
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from harness.arrays import input_folders, write_inputs
from harness.cases import Case, from_folder, read_model
from pretrained.catalog import CATALOG

# Raise this when a recipe changes. A hash of the sources would redo minutes of work at every edit.
REVISION = 1


def root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return base / "supple" / "bench" / str(REVISION)


def prepare(name: str, original: Case | None) -> None:
    """The folder appears only once it is complete."""
    print(f"preparing {name} ...", end="", file=sys.stderr, flush=True)
    start = time.perf_counter()
    root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root()) as scratch:
        folder = Path(scratch, name)
        folder.mkdir()
        make = pkgutil.resolve_name(CATALOG[name].function)
        if original:
            make(original, folder / "model.onnx")
        else:
            for number, (label, inputs) in enumerate(make(folder / "model.onnx").items()):
                write_inputs(folder / f"set_{number}", inputs)
                (folder / f"set_{number}" / "label.txt").write_text(label)
        folder.rename(root() / name)
    print(f" {time.perf_counter() - start:.0f} s", file=sys.stderr)


def load(name: str) -> Case:
    recipe, folder = CATALOG[name], root() / name
    original = load(recipe.original) if recipe.original else None
    if not folder.exists():
        prepare(name, original)
    if original:
        model = folder / "model.onnx"
        dims, _ = read_model(model)
        case = replace(original, name=name, model=model, dims=dims, original=original.model)
    else:
        labels = [(each / "label.txt").read_text() for each in input_folders(folder)]
        case = replace(from_folder(folder), labels=labels)
    return replace(case, precision=recipe.precision)


def load_all(names: Iterable[str]) -> tuple[list[Case], list[str]]:
    """The models that are ready, and why each of the others is not."""
    ready, failures = [], []
    for name in names:
        try:
            ready.append(load(name))
        except Exception as error:  # downloads, exporters and quantizers share no narrower base
            why = textwrap.shorten(f"{type(error).__name__}: {error}", 300, placeholder=" ...")
            failures.append(f"{name} could not be prepared: {why}")
            print(f"\n{failures[-1]}", file=sys.stderr)
    return ready, failures
