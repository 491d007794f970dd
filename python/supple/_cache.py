"""Keeps compiled ONNX models on disk, by their content, the options, the CPU and Supple's build."""

import contextlib
import hashlib
import importlib.util
import json
import os
import platform
import sys
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

import supple
from supple import _fork
from supple._runtime import Error, Executable, digest, digest_file, load, version

# Beyond this, the entries that were used longest ago go.
MOST_BYTES = 8 << 30


@dataclass(frozen=True)
class Settings:
    """All that a session's options change about a compile."""

    # A symbol that the model lacks is ignored.
    fixed_sizes: dict[str, int]
    zero_masked: bool


def compile_or_load(model: str | os.PathLike[str] | bytes, settings: Settings) -> Executable:
    folder = _folder()
    if folder is None or _has_plugins():
        return _compile(model, settings)
    content = _digest(model)
    # Which files hold the model's external data is known only from an earlier compile.
    index = folder / f"{content}.json"
    with contextlib.suppress(OSError, ValueError, TypeError, Error):
        entry = _entry(folder, model, content, json.loads(index.read_text()), settings)
        executable = load(entry)
        with contextlib.suppress(OSError):
            entry.touch()
        return executable

    locations = _data_locations(model)
    entry = _entry(folder, model, content, locations, settings)
    executable = _compile(model, settings)
    try:
        # Under the old key, the result would answer for the old model from now on.
        if _entry(folder, model, _digest(model), locations, settings) != entry:
            raise Error("its files changed during the compile")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        executable.save(entry)
        index.write_text(json.dumps(locations))
        _prune(folder, entry)
    except (OSError, Error) as error:
        warnings.warn(f"the compiled model was not cached: {error}", stacklevel=3)
    return executable


def _digest(model: str | os.PathLike[str] | bytes) -> str:
    return digest(model) if isinstance(model, bytes) else digest_file(model)


def _compile(model: str | os.PathLike[str] | bytes, settings: Settings) -> Executable:
    executable = supple.compile(model, zero_masked=settings.zero_masked)
    symbols = {size for port in executable.inputs for size in port.shape or ()}
    fixed = {name: size for name, size in settings.fixed_sizes.items() if name in symbols}
    if not fixed:
        return executable
    return supple.compile(model, dim=fixed, zero_masked=settings.zero_masked)


def _data_locations(model: str | os.PathLike[str] | bytes) -> list[str]:
    with _fork.importing:
        from supple._compiler import data_locations

    if isinstance(model, bytes):
        return []
    try:
        return data_locations(model)
    except Error as error:
        raise Error(f'"{os.fspath(model)}": {error}') from None


def _has_plugins() -> bool:
    """They change what a compile gives, in ways that no key covers."""
    compiler = sys.modules.get("supple._compiler")
    converters = sys.modules.get("supple.ir._importing")
    return bool(compiler and compiler.has_plugins()) or bool(converters and converters.registered)


def _folder() -> Path | None:
    chosen = os.environ.get("SUPPLE_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "supple/sessions"
    except RuntimeError:  # there is no home
        return None


def _entry(
    folder: Path,
    model: str | os.PathLike[str] | bytes,
    content: str,
    locations: list[str],
    settings: Settings,
) -> Path:
    if isinstance(model, bytes):
        data = locations  # which keeps it apart from the same model in a file, beside its data
    else:
        data = [digest_file(Path(model).parent / location) for location in locations]
    key = json.dumps([content, data, asdict(settings), _processor(), _build()], sort_keys=True)
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.supple"


def _processor() -> list[str]:
    lines = [platform.machine()]
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        for line in file:
            if not line.strip():
                break
            if line.startswith(("model", "cpu family", "flags", "Features", "CPU part")):
                lines.append(line)
    return lines


def _build() -> list[object]:
    """Builds between two releases have the same version."""
    spec = importlib.util.find_spec("supple._compiler")
    assert spec is not None and spec.origin is not None
    status = Path(spec.origin).stat()
    return [version, status.st_size, status.st_mtime_ns]


def _prune(folder: Path, newest: Path) -> None:
    entries = []
    # The pattern leaves alone what else the user may keep in that folder.
    for path in folder.glob("[0-9a-f]" * 32 + ".supple"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES and path != newest:
            path.unlink(missing_ok=True)
