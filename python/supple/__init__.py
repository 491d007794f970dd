"""Compile a neural network once, and run it at every input shape.

>>> vm = supple.VM(supple.compile("model.onnx"))
>>> outputs = vm.run({"ids": ids})

Attributes:
    __version__: Supple's version, as a string.
"""

import importlib
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from numpy.typing import ArrayLike

from supple import _fork, _jobs
from supple._jobs import PerformanceWarning
from supple._pipeline import Pipeline
from supple._runtime import VM, Error, Executable, Function, Port, Signature, State, load
from supple._runtime import version as __version__

if TYPE_CHECKING:
    from supple._jobs import Model
else:

    def __getattr__(name: str) -> object:
        """These are imported on demand, since they load the compiler."""
        if name not in ("ir", "nn"):
            raise AttributeError(f"module 'supple' has no attribute {name!r}")
        return importlib.import_module(f"supple.{name}")


__all__ = [
    "VM",
    "Error",
    "Executable",
    "Function",
    "PerformanceWarning",
    "Pipeline",
    "Port",
    "Signature",
    "State",
    "__version__",
    "compile",
    "from_torch",
    "load",
    "load_plugin",
    "save",
]


def compile(
    model: "Model | Mapping[str, Model]",
    *,
    state: Mapping[str, str] | None = None,
    shape: Mapping[str, Sequence[int | str] | str] | None = None,
    trust_shape: bool = False,
    constants: Mapping[str, ArrayLike] | None = None,
    output: Iterable[str] | str = (),
    zero_masked: bool = False,
    dim: Mapping[str, int | tuple[int | None, int | None]] | None = None,
    buckets: Mapping[str, Iterable[int]] | None = None,
    buckets_from: str | os.PathLike[str] | None = None,
    bucket_count: int | None = None,
    pad: bool = False,
    pad_value: Mapping[str, float] | None = None,
    trust_padding: bool = False,
    size_hint: Mapping[str, int | Iterable[int]] | None = None,
    size_hints_from: str | os.PathLike[str] | None = None,
    explain: bool | Callable[[str], object] = False,
    prove: bool = False,
    disable_pass: Iterable[str] | str = (),
    cpu: str | None = None,
    target: str = "cpu",
    arch: str | None = None,
    offload: Iterable[str] | str | None = None,
    tf32: bool = False,
    quantize: str | None = None,
    tuning: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    pipeline: Pipeline | None = None,
    verify_each: bool = False,
    plugin: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
) -> Executable:
    """Compiles a model once, for all values of the symbols (named sizes) in its input shapes.

    Args:
        model: The path of an ONNX or text IR (.sir) file, the bytes of an ONNX file, an
            `onnx.ModelProto`, an `ir.Function` or an `ir.Module`. A dict of those makes a module,
            with a function of each name. An option that names an input, an output or a symbol then
            applies to each function that has it.
        state: For each input to keep in a `State`, the output that feeds it, as in
            `{"past_key_values.*": "present.*"}`. Both leave the signature.
        shape: Replaces the declared shapes of inputs, as in `{"image": ["batch", 3, "h", "w"]}`
            or `{"image": "batch,3,h,w"}`. If a fixed axis gets a name that contains "batch", each
            sample along it is computed independently. Any other change runs the same graph at the
            new size.
        trust_shape: Changes a fixed size even if a constant seems to hard-code the old size.
        constants: Values for inputs of an ONNX model, by name. Those inputs become constants.
        output: The outputs to compute, in place of all. Each is a name, which may have `*`
            wildcards, and perhaps an index, as in "logits[:, -1]".
        zero_masked: Gives zeros at the positions that the model's mask hides, and skips their work.
        dim: The allowed sizes of each symbol: an inclusive range as in `{"batch": (1, 64)}`, with
            None for an open end, or a single size. A call with any other size raises `Error`.
        buckets: The sizes that get a specialized variant, as in `{"batch": [1, 4]}`.
        buckets_from: A VM's `shape_log` to choose the buckets from, in place of `buckets`.
        bucket_count: The number of buckets that `buckets_from` chooses per symbol; 4 by default.
        pad: Pads inputs to the next bucket, and trims the outputs. The compile fails unless it can
            prove that padding leaves the outputs unchanged.
        pad_value: The value that pads each input, as in `{"mask": 0}`; 0 by default.
        trust_padding: Pads without that proof, as for a model that masks the padding.
        size_hint: The usual size of a symbol, or several, as in `{"seq": 512}`. They steer
            the cost models, and other sizes still run.
        size_hints_from: Takes the usual sizes of the symbols without a `size_hint` from this
            `shape_log` of a VM.
        explain: Prints which nodes each pass left alone, and why. A function is called with the
            text of each such remark instead.
        prove: Proves memory safety for all sizes. The report is in the result's `proof`.
        disable_pass: The names of optional passes to skip.
        cpu: LLVM's name for the processor, such as "x86-64-v3"; by default this machine's.
        target: What to compile for: "cpu" or "cuda".
        arch: For CUDA, the oldest GPU architecture to support; "sm_80" by default.
        offload: The back ends that replace generated kernels, as in "cudnn,cublas" or
            `["onednn"]`, or "none". By default the CPU uses none, and CUDA uses cuDNN for
            convolutions and cuBLAS for large GEMMs.
        tf32: Rounds the operands of large float32 GEMMs and convolutions to TF32, for tensor cores.
        quantize: "int8" or "int4" rounds the constant weights of large GEMMs and convolutions to
            that type, and their activations to int8. It changes the results. CUDA then uses no
            library by default.
        tuning: A file that `supple tune` wrote, or several, whose records are merged.
        pipeline: The passes to run, in place of the standard ones.
        verify_each: Verifies and interprets the model after each pass, and names the first pass
            that breaks it.
        plugin: A plugin file, or several, to load first with `load_plugin`.

    Returns:
        The compiled model, which a `VM` runs.

    Raises:
        Error: The model is damaged, inconsistent or unsupported, an option is invalid, or `prove`
            has refuted memory safety.
    """
    if target not in ("cpu", "cuda"):
        raise Error(f'unknown target "{target}": the choices are "cpu" and "cuda"')
    if arch is not None and target != "cuda":
        raise Error('arch needs target="cuda"')
    if tf32 and target != "cuda":
        raise Error('tf32 needs target="cuda"')
    if quantize not in (None, "int8", "int4"):
        raise Error(f'quantize takes "int8", "int4" or None, not {quantize!r}')
    if pipeline is not None and not isinstance(pipeline, Pipeline):
        raise Error(f"pipeline takes a supple.Pipeline, not {pipeline!r}")
    for file in _as_paths("plugin", plugin):
        load_plugin(file)
    libraries = None if offload is None else _as_libraries(offload)
    if buckets and buckets_from is not None:
        raise Error("buckets and buckets_from exclude each other")
    if bucket_count is not None and buckets_from is None:
        raise Error("bucket_count needs buckets_from")
    if pad and not buckets and buckets_from is None:
        raise Error("pad needs buckets or buckets_from")
    if (pad_value or trust_padding) and not pad:
        raise Error("pad_value and trust_padding need pad=True")

    job = _jobs.new_job(shape, trust_shape, constants)
    job.set_target(target, arch)
    job.set_offload(libraries, bool(tf32))
    job.set_quantize(quantize or "")
    job.set_signature(_as_state(state), _as_names("output", output), bool(zero_masked))
    for name, sizes in (dim or {}).items():
        job.set_range(name, _as_range(name, sizes))
    job.set_buckets(
        {name: _as_sizes("buckets", name, sizes) for name, sizes in (buckets or {}).items()},
        bool(pad),
        {name: float(value) for name, value in (pad_value or {}).items()},
        bool(trust_padding),
    )
    if buckets_from is not None:
        job.shape_log = buckets_from
    if bucket_count is not None:
        job.bucket_count = bucket_count
    for name, hint in (size_hint or {}).items():
        job.set_size_hint(name, _as_hint(name, hint))
    if size_hints_from is not None:
        job.hint_log = size_hints_from
    job.explains = bool(explain)
    for file in _as_paths("tuning", tuning):
        job.add_tuning(file)
    job.set_passes(cpu or "", bool(prove), _as_names("disable_pass", disable_pass))
    job.set_pipeline(None if pipeline is None else pipeline._native, bool(verify_each))
    return _jobs.run(job, job.compile, model, explain)


def from_torch(
    model: object,
    example_inputs: object = None,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Executable:
    """Converts and compiles a PyTorch model once, for all sizes of its dynamic axes.

    Before it returns, it compares the compiled model with PyTorch at several sizes of each dynamic
    axis. Tensors in containers become separate inputs and outputs, named by their paths, such as
    `past_key_values.0.key`. It shows its progress on a terminal, and needs the packages torch, onnx
    and onnxscript.

    Args:
        model: An `nn.Module`, a method, a plain function, a TorchScript module, an
            `ExportedProgram`, or the path of a saved TorchScript module or `ExportedProgram`. It
            runs in evaluation mode, and is not changed. A dict of those makes a module with a
            function of each name; the next three arguments are then dicts by those names.
        example_inputs: A tensor, a tuple of positional arguments, or a dict of keyword arguments.
            Arguments that are not tensors become constants. An `ExportedProgram` that has its own
            example needs none.
        dynamic_shapes: The dynamic axes, as in `{"x": {0: "batch", 1: "seq"}}`, or in the dicts
            and tuples that `torch.export` takes. Equal names mean equal sizes, and a formula such
            as "past + seq" is allowed. An entry for a container applies to all its tensors. By
            default, Supple enlarges each axis of the example, and keeps those that the model
            accepts.
        example_kwargs: Keyword arguments of the example, if it also has positional ones.
        options: Keyword arguments of `compile`, such as `state`. They apply after the comparison
            with PyTorch, which is therefore of the float model even with `quantize`.

    Returns:
        The compiled model, which runs without PyTorch.

    Raises:
        Error: A package is missing, the model fails on the example or writes to its buffers, or no
            exporter gives a model that agrees with PyTorch. If an axis is the cause, the message
            names it.
    """
    with _fork.converting:
        try:
            import onnxscript  # noqa: F401

            from supple._torch.assembly import assemble
        except ModuleNotFoundError as error:
            raise Error(
                f'from_torch needs the package "{error.name}"\n'
                "note: pip install torch onnx onnxscript"
            ) from None
        return assemble(model, example_inputs, example_kwargs, dynamic_shapes, options)


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Loads a plugin, whose operators, passes and back ends then apply to the whole process.

    A plugin is native code, so load only one that you trust.

    Args:
        path: A shared object with a `SUPPLE_PLUGIN` block, built for this version of Supple.

    Raises:
        Error: The file can't be loaded, or is not a plugin for this version.
    """
    with _fork.importing:
        from supple import _compiler

    _compiler.load_plugin(path)


def save(executable: Executable, path: str | os.PathLike[str]) -> None:
    """Writes an executable as one .supple file, atomically. The same as `executable.save(path)`.

    Args:
        executable: The compiled model.
        path: The file to create or replace.

    Raises:
        Error: The file can't be written.
    """
    executable.save(path)


def _as_state(state: object) -> dict[str, str]:
    if state is None:
        return {}
    if isinstance(state, Mapping) and all(isinstance(x, str) for x in (*state, *state.values())):
        return dict(state)
    raise Error(f'state takes a dict such as {{"past.*": "present.*"}}, not {state!r}')


def _as_libraries(offload: Iterable[str] | str) -> list[str]:
    if not isinstance(offload, Iterable):
        raise Error(f'offload takes names of libraries or "none", not {offload!r}')
    names = offload.split(",") if isinstance(offload, str) else list(offload)
    if names == ["none"]:
        return []
    with _fork.importing:
        from supple._compiler import backend_names

    *others, last = backend_names()
    for name in names:
        if name not in (*others, last):
            raise Error(
                f'unknown offload "{name}": use "none" alone, or {", ".join(others)} or {last}'
            )
    return names


def _as_names(keyword: str, given: object) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise Error(f"{keyword} takes a name or a list of names, not {given!r}")
    return list(map(str, names))


def _as_paths(keyword: str, given: Any) -> list[str]:
    if given is None:
        return []
    files = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    try:
        return [os.fsdecode(file) for file in files]
    except TypeError:
        raise Error(f"{keyword} takes a path or a list of paths, not {given!r}") from None


def _as_range(name: str, sizes: object) -> tuple[int | None, int | None]:
    match sizes:
        case SupportsIndex():
            return operator.index(sizes), operator.index(sizes)
        case [SupportsIndex() | None as low, SupportsIndex() | None as high] if not isinstance(
            sizes, range
        ):
            return None if low is None else operator.index(
                low
            ), None if high is None else operator.index(high)
    raise Error(f'dim takes one size or (low, high) for "{name}", not {sizes!r}')


def _as_hint(name: str, hint: Any) -> list[int]:
    sizes = _as_sizes("size_hint", name, hint if isinstance(hint, Iterable) else [hint])
    if not all(0 <= size < 2**63 for size in sizes):
        raise Error(f'size_hint takes sizes of 0 or more for "{name}", not {hint!r}')
    return sizes


def _as_sizes(keyword: str, name: str, sizes: Iterable[int]) -> list[int]:
    try:
        return [operator.index(size) for size in sizes]
    except TypeError:
        raise Error(f'{keyword} takes a list of integers for "{name}", not {sizes!r}') from None
