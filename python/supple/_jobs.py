"""Hands models to the native compiler, and passes on what it has to say."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from numpy.typing import ArrayLike

from supple import _fork
from supple._runtime import Error

if TYPE_CHECKING:
    from supple._compiler import Job
    from supple.ir import Function, Module

    class ModelProto(Protocol):
        def SerializeToString(self) -> bytes: ...

    Onnx = str | os.PathLike[str] | bytes | ModelProto
    Model = Onnx | Function | Module

Result = TypeVar("Result")


class PerformanceWarning(UserWarning):
    """The model compiles, but a part of it, such as an integer GEMM, will run slowly."""

    __module__ = "supple"


def new_job(
    shape: Mapping[str, Sequence[int | str] | str] | None = None,
    trust_shape: bool = False,
    constants: Mapping[str, ArrayLike] | None = None,
) -> "Job":
    if trust_shape and not shape:
        raise Error("trust_shape needs shape")
    # Only here, since it loads LLVM, Z3 and protobuf, which running a model does not need.
    with _fork.importing:
        from supple._compiler import Job

    job = Job()
    for name, dims in (shape or {}).items():
        job.set_shape(name, _dims_as_text(dims))
    if trust_shape:
        job.trust_shapes()
    for name, value in (constants or {}).items():
        job.set_constant(name, value)
    return job


def run(
    job: "Job",
    step: Callable[[dict[str, object]], Result],
    model: object,
    explain: bool | Callable[[str], object] = False,
) -> Result:
    """Calls `step`, a method of the job. Its warnings name the line that called the caller."""
    sources = {name: _as_source(each) for name, each in by_function(model).items()}
    try:
        return step(sources)
    finally:
        for message in job.warnings:
            warnings.warn(message, stacklevel=3)
        report(job.remarks, explain)
        for message in job.performance_warnings:
            warnings.warn(message, PerformanceWarning, stacklevel=3)


def report(remarks: Iterable[str], explain: bool | Callable[[str], object]) -> None:
    for remark in remarks:
        (explain if callable(explain) else print)(remark)


def by_function(model: object) -> Mapping[str, object]:
    """A single model has the name ""."""
    if not isinstance(model, Mapping):
        return {"": model}
    if not model or not all(isinstance(name, str) and name for name in model):
        raise Error(f"a module takes one or more models, each under a name, not {list(model)!r}")
    return model


def _as_source(model: Any) -> object:
    if isinstance(model, bytearray):
        return bytes(model)
    if isinstance(model, os.PathLike):
        return os.fsdecode(model)
    if getattr(getattr(model, "DESCRIPTOR", None), "name", None) != "ModelProto":
        return model
    try:
        return model.SerializeToString()
    except Exception as error:  # protobuf's class for this differs between its implementations
        raise Error(
            f"protobuf can't serialize the model: {error}\n"
            "note: save a model of over 2 GB with external data, and give its path"
        ) from error


def _dims_as_text(dims: Sequence[int | str] | str) -> list[str]:
    if isinstance(dims, str):
        return dims.split(",") if dims else []
    return [str(dim) for dim in dims]
