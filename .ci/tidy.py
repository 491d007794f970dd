"""Runs clang-tidy on the given C++ files, skipping those that have passed in their present state.

A header is checked as part of the sources that include it. Sources that the build may put in one
unity batch are checked together, so that the system's headers are parsed and searched only once.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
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
PRECOMPILED = re.compile(r" -fpch-preprocess| -Winvalid-pch .*")
SHORT_NAME = re.compile(r"^ *(?:using [\w:]+::|namespace )(\w+)(?:;| =)", re.MULTILINE)


@dataclass(frozen=True)
class Batch:
    sources: tuple[Path, ...]
    flags: tuple[str, ...]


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
        # The build already fails on g++'s warnings. Clang's differ, and it lacks some flags.
        command = PRECOMPILED.sub("", entry["command"].partition(" -o ")[0])
        flags = (*shlex.split(command)[1:], "-w")
        if unity := UNITY_FILE.fullmatch(file.name):
            groups[file.with_name(unity[1]), flags] += direct_includes(file)
        elif file.is_relative_to(ROOT) and not file.is_relative_to(BUILD):
            groups[file, flags] = [file]
    batches = set()
    for (_, flags), sources in groups.items():
        batches.add(Batch(tuple(sorted(sources)), flags))
        batches.update(Batch((file,), flags) for file in sources if may_have_unused_name(file))
    # The longest go first, so that no core is left idle at the end.
    return sorted(batches, key=lambda batch: -len(batch.sources))


def fingerprint(batch: Batch, version: str) -> str:
    """Covers all that a verdict depends on but system headers. It is the same in every checkout."""
    files = [*sorted(closure(batch.sources)), ROOT / ".clang-tidy"]
    contents = (f"{file}\n{file.read_text()}" for file in files)
    parts = [version, *TIDY, *batch.flags, *map(str, batch.sources), *contents]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(batch: Batch, stamp: Path) -> bool:
    main_file = batch.sources[0]
    if len(batch.sources) > 1:
        main_file = BUILD / f"tidy_{stamp.name}.cc"
        main_file.write_text("".join(f'#include "{file}"\n' for file in batch.sources))
    command = [*TIDY, str(main_file), "--", *batch.flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if main_file not in batch.sources:
        main_file.unlink()
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout + done.stderr, end="", flush=True)
    return done.returncode == 0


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
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda batch: check(batch, stamps[batch]), stale))
    return 0 if all(verdicts) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
