"""Reading ONNX models, and teaching the importer further operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from supple import _jobs
from supple._compiler import ir as native
from supple._compiler.ir import Function, Module, Value
from supple._runtime import Error

if TYPE_CHECKING:
    from supple._jobs import Onnx


class _Converter:
    """The importer keeps it for ever, so registering again changes its function."""

    def use(self, convert: Callable[..., object]) -> None:
        self._convert = convert
        self._signature = inspect.signature(convert)
        parameters = self._signature.parameters.values()
        named = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        self.attributes = [each.name for each in parameters if each.kind in named]

    def __call__(self, inputs: list[Value | None], attributes: dict[str, object]) -> object:
        try:
            self._signature.bind(*inputs, **attributes)
        except TypeError as error:
            raise Error(f"the node does not fit its converter{self._signature}: {error}") from None
        return self._convert(*inputs, **attributes)


registered: dict[tuple[str, int], _Converter] = {}


def from_onnx(
    model: Onnx,
    *,
    shape: Mapping[str, Sequence[int | str] | str] | None = None,
    trust_shape: bool = False,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Function:
    """Imports an ONNX model, and runs no pass on it.

    Args:
        model: A path, the bytes of a file, or an `onnx.ModelProto`.
        shape: As for `supple.compile`.
        trust_shape: As for `supple.compile`.
        constants: As for `supple.compile`.
    """
    job = _jobs.new_job(shape, trust_shape, constants)
    function = _jobs.run(job, job.read, model)
    if isinstance(function, Module):
        raise Error("from_onnx takes one ONNX model\nnote: ir.Module joins functions")
    return function


def register_converter(name: str, convert: Callable[..., object], first_opset: int = 1) -> None:
    """Imports ONNX nodes of that name through a Python function, in the whole process.

    It overrides a built-in converter, and one that was registered from Python before.

    Args:
        name: The operator with its domain, as in "com.example.Mish", unless that is the default.
        convert: Takes the node's inputs by position, with None for one that is left out, and its
            attributes by keyword. It gives a value, or a list of values. A node
            with an attribute that it does not take is refused.
        first_opset: The first version of the domain that it applies to.
    """
    if not callable(convert):
        raise Error(f"a converter is a function, not {convert!r}")
    converter = registered.get((name, first_opset)) or _Converter()
    converter.use(convert)
    if (name, first_opset) not in registered:
        native.register_converter(name, converter, first_opset)
        registered[name, first_opset] = converter
