"""Runs clang-tidy on the given C++ files, skipping those that have passed in their present state.

A header is checked as part of the sources that include it.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "supple" / "tidy"
# The build already fails on g++'s warnings. Clang's differ, and some flags are unknown to it.
TIDY = ["clang-tidy-19", "--quiet", "-p", str(BUILD), "--extra-arg=-w"]


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = re.findall(r'^#\s*include "(.+)"', file.read_text(), re.MULTILINE)
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def closure(source: Path) -> set[Path]:
    """`source` and all the project's headers that it reaches."""
    found = set()
    pending = [source]
    while pending:
        file = pending.pop()
        if file not in found:
            found.add(file)
            pending += direct_includes(file)
    return found


def fingerprint(source: Path, command: str, version: str) -> str:
    """Covers all that a verdict depends on but system headers. It is the same in every checkout."""
    settings = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    files = sorted(closure(source)) + [file for file in settings if file.exists()]
    parts = [version, *TIDY, command, *(f"{file}\n{file.read_text()}" for file in files)]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(source: Path, stamp: Path) -> bool:
    done = subprocess.run([*TIDY, source], capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout + done.stderr, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    database = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in database}
    sources = [file for file in commands if file.is_relative_to(ROOT) and closure(file) & wanted]
    unbuilt = sorted(wanted.difference(*map(closure, sources)))
    for file in unbuilt:
        print(f"{file}: error: the build never compiles this file")

    version = subprocess.check_output([TIDY[0], "--version"], text=True).splitlines()[0]
    PASSED.mkdir(parents=True, exist_ok=True)
    stamps = {file: PASSED / fingerprint(file, commands[file], version) for file in sources}
    stale = [file for file in sources if not stamps[file].exists()]
    print(f"clang-tidy: {len(stale)} to check, {len(sources) - len(stale)} unchanged", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda file: check(file, stamps[file]), stale))
    return 0 if all(verdicts) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
