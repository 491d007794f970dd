"""Runs clang-tidy on the given C++ files, skipping those that have passed in their present state.

A header is checked as part of the sources that include it. Most of a run's time goes to system
headers, so sources are checked together. The unit of a verdict is a batch: the sources that the
build may compile as one. All batches of a CMake target are first tried in a single run, and are
checked one by one only if that fails.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "supple" / "tidy"
TIDY = ["clang-tidy-19", "--quiet"]
# As cmake/unity.cmake names them.
UNITY_FILE = re.compile(r"(unity_.+)\.\d+_cxx\.cxx")
BUILD_ONLY_FLAGS = re.compile(r" -O\d| -ftree-vectorize| -fpch-preprocess| -Winvalid-pch .*")
SHORT_NAME = re.compile(r"^ *(?:using [\w:]+::|namespace )(\w+)(?:;| =)", re.MULTILINE)


@dataclass(frozen=True)
class Batch:
    sources: tuple[Path, ...]
    flags: tuple[str, ...]
    target: str


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = re.findall(r'^#\s*include "(.+)"', file.read_text(), re.MULTILINE)
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def closure(sources: tuple[Path, ...]) -> set[Path]:
    """`sources` and all the project's headers that they reach."""
    found = set()
    pending = list(sources)
    while pending:
        file = pending.pop()
        if file not in found:
            found.add(file)
            pending += direct_includes(file)
    return found


def may_have_unused_name(source: Path) -> bool:
    """clang-tidy finds unused using-declarations and aliases only in its main file."""
    code = re.sub(r'//.*|"(?:\\.|[^"\\])*"', "", source.read_text())
    return any(len(re.findall(rf"\b{name}\b", code)) == 1 for name in SHORT_NAME.findall(code))


def batches_of(database: list[dict[str, str]]) -> list[Batch]:
    groups = defaultdict(list)
    for entry in database:
        file = Path(entry["file"])
        command, _, output = entry["command"].partition(" -o ")
        # The build already fails on g++'s warnings. Clang's differ, and it lacks some flags.
        flags = (*shlex.split(BUILD_ONLY_FLAGS.sub("", command))[1:], "-w")
        target = output.partition(".dir/")[0]
        if unity := UNITY_FILE.fullmatch(file.name):
            groups[unity[1], flags, target] += direct_includes(file)
        elif file.is_relative_to(ROOT) and not file.is_relative_to(BUILD):
            groups[str(file), flags, target] = [file]
    batches = []
    for (_, flags, target), sources in groups.items():
        batches.append(Batch(tuple(sources), flags, target))
        batches += [Batch((x,), flags, f"{x} alone") for x in sources if may_have_unused_name(x)]
    return batches


def fingerprint(batch: Batch, version: str) -> str:
    """Covers all that a verdict depends on but system headers. It is the same in every checkout."""
    files = [*sorted(closure(batch.sources)), ROOT / ".clang-tidy"]
    contents = (f"{file}\n{file.read_text()}" for file in files)
    parts = [version, *TIDY, *batch.flags, *map(str, batch.sources), *contents]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def complaints_about(sources: list[Path], flags: tuple[str, ...]) -> str:
    with tempfile.NamedTemporaryFile("w", dir=BUILD, suffix=".cc") as together:
        together.writelines(f'#include "{file}"\n' for file in sources)
        together.flush()
        command = [*TIDY, together.name if len(sources) > 1 else str(sources[0]), "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{done.stdout}{done.stderr}\n" if done.returncode else ""


def check(batches: list[Batch], stamps: dict[Batch, Path]) -> bool:
    """The batches are of one target."""
    sources = [file for batch in batches for file in batch.sources]
    complaints = complaints_about(sources, batches[0].flags)
    if not complaints:
        for batch in batches:
            stamps[batch].touch()
        return True
    if len(batches) == 1:
        print(complaints, end="", flush=True)
        return False
    verdicts = [check([batch], stamps) for batch in batches]
    if all(verdicts):
        clashes = "".join(re.findall(r".*error: .*\n", complaints))
        print(f"note: this check would be quicker without these clashes:\n{clashes}", flush=True)
    return all(verdicts)


def main() -> int:
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    database = json.loads((BUILD / "compile_commands.json").read_text())
    batches = [batch for batch in batches_of(database) if closure(batch.sources) & wanted]
    unbuilt = sorted(wanted.difference(*(closure(batch.sources) for batch in batches)))
    for file in unbuilt:
        print(f"{file}: error: the build never compiles this file")

    version = subprocess.check_output([TIDY[0], "--version"], text=True).splitlines()[0]
    PASSED.mkdir(parents=True, exist_ok=True)
    stamps = {batch: PASSED / fingerprint(batch, version) for batch in batches}
    stale = [batch for batch in batches if not stamps[batch].exists()]
    unchanged = len(batches) - len(stale)
    print(f"clang-tidy: {len(stale)} batches to check, {unchanged} unchanged", flush=True)
    targets = defaultdict(list)
    for batch in stale:
        targets[batch.target, batch.flags].append(batch)
    # The longest go first, so that no core is left idle at the end.
    runs = sorted(targets.values(), key=lambda run: -sum(len(batch.sources) for batch in run))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda run: check(run, stamps), runs))
    return 0 if all(verdicts) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
