"""Modules as trees of attributes, and tracing them."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike, NDArray

from supple._compiler.ir import Function, TensorType, Value
from supple._compiler.nn import Layer, Model, Parameter
from supple._runtime import Error


class Module:
    """A layer or a model.

    A subclass calls `super().__init__()`, sets its layers and `Parameter`s as attributes, which
    registers them, and defines `forward`. Calling a module builds its part of a function.
    `copy.deepcopy` gives one with parameters of its own.
    """

    _layer: Layer
    _parameters: dict[str, Parameter]
    _modules: dict[str, Module]

    def __init__(self) -> None:
        vars(self).update(_layer=Layer(), _parameters={}, _modules={})

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Takes values, and whatever else it needs, and gives values. Call the module, not this."""
        raise Error(f"{type(self).__name__} defines no forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        values: list[object] = [x for x in _leaves([inputs, options]) if isinstance(x, Value)]
        try:
            return self._layer.within(values, lambda: self.forward(*inputs, **options))
        except TypeError:
            self._expect_arguments(inputs, options)
            raise

    def eval(self) -> Module:
        """Gives the module itself, which is always for inference."""
        return self

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its path, such as "layers.0.weight". A shared one is listed once."""
        seen = set()
        for name, parameter in self._parameter_names():
            if id(parameter) not in seen:
                seen.add(id(parameter))
                yield name, parameter

    def parameters(self) -> Iterator[Parameter]:
        """The same, without the names."""
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A copy of each parameter's elements by its path. A shared one is there under each."""
        return {name: parameter.numpy() for name, parameter in self._parameter_names()}

    def load_state_dict(
        self, state_dict: Mapping[str, ArrayLike], strict: bool = True, *, prefix: str = ""
    ) -> None:
        """Sets each parameter to the array of its name. Floats of any width are converted.

        Args:
            state_dict: NumPy arrays or PyTorch tensors. A shared parameter needs only one.
            strict: Whether a parameter without an array, or the reverse, is an error.
            prefix: Only names that start with this count, and they lose it.

        Raises:
            Error: A name or a shape does not match. No parameter has changed then.
        """
        if not isinstance(state_dict, Mapping):
            raise Error(f"state_dict must be a dict of arrays, not {type(state_dict).__name__}")
        self._model().load_state_dict(dict(state_dict), prefix, strict)

    def load_safetensors(
        self, path: str | os.PathLike[str], strict: bool = True, *, prefix: str = ""
    ) -> None:
        """As `load_state_dict`, from a safetensors file."""
        self._model().load_safetensors(path, prefix, strict)

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, Module | Parameter):
            self._expect_initialized()
            if "." in name:
                raise Error(f"the name of a layer or a parameter can't have a dot, as {name!r} has")
        if isinstance(value, Module):
            value._expect_initialized()
        if "_layer" in vars(self):
            self._register(name, value)
        if not isinstance(value, Module | Parameter):
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in ("_layer", "_parameters", "_modules"):
            self._expect_initialized()
        for registry in ("_parameters", "_modules"):
            if name in vars(self).get(registry, {}):
                return vars(self)[registry][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __delattr__(self, name: str) -> None:
        setattr(self, name, None)
        super().__delattr__(name)

    def __deepcopy__(self, memo: dict[int, object]) -> Module:
        other = memo[id(self)] = object.__new__(type(self))
        vars(other)["_layer"] = self._new_layer()
        for name, value in vars(self).items():
            if name != "_layer":
                vars(other)[name] = copy.deepcopy(value, memo)
        for name in other._layer.parameters():
            other._layer.tie(name, other._parameters[name])
        return other

    def __repr__(self) -> str:
        sizes = [f"{name}: {list(each.shape)}" for name, each in self._parameters.items()]
        return f"{type(self).__name__}({', '.join([*sizes, *self._modules])})"

    def _new_layer(self) -> Layer:
        return Layer()

    def _register(self, name: str, value: object) -> None:
        """A name that is set again keeps its place in the order."""
        for registry, kind in [(self._parameters, Parameter), (self._modules, Module)]:
            if isinstance(value, kind):
                vars(self).pop(name, None)
                registry[name] = value  # type: ignore[index]
            else:
                registry.pop(name, None)  # type: ignore[attr-defined]

    def _expect_initialized(self) -> None:
        if "_layer" not in vars(self):
            raise Error(f"{type(self).__name__}.__init__ must first call super().__init__()")

    def _expect_arguments(self, inputs: Sequence[object], options: Mapping[str, object]) -> None:
        try:
            inspect.signature(self.forward).bind(*inputs, **options)
        except TypeError as error:
            raise Error(f"{type(self).__name__}.forward: {error}") from None

    def _tree(self, prefix: str = "", around: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Each module with the prefix of its names. One may refer back to those around it."""
        yield prefix, self
        around = (*around, id(self))
        for name, module in self._modules.items():
            if id(module) not in around:
                yield from module._tree(f"{prefix}{name}.", around)

    def _parameter_names(self) -> Iterator[tuple[str, Parameter]]:
        for prefix, module in self._tree():
            for name, parameter in module._parameters.items():
                yield prefix + name, parameter

    def _model(self) -> Model:
        model = Model(self._layer)
        for prefix, module in self._tree():
            if module is not self:
                model.add_layer(prefix.removesuffix("."), module._layer)
            built_in = module._layer.parameters()
            for name, parameter in module._parameters.items():
                if name not in built_in:
                    model.add_parameter(prefix + name, parameter)
        return model


def _leaves(nested: object) -> Iterator[object]:
    if isinstance(nested, Mapping):
        nested = list(nested.values())
    if isinstance(nested, list | tuple):
        for part in nested:
            yield from _leaves(part)
    elif nested is not None:
        yield nested


def trace(
    module: Module,
    inputs: Mapping[str, TensorType],
    outputs: Sequence[str] | None = None,
    *,
    weights: Literal["bound", "passed"] = "bound",
) -> Function:
    """Gives the function that a module computes, for all values of the symbols in its inputs.

    The module may give a value, nested tuples and lists of them, or a dict of them by name. A None
    among them is left out.

    Args:
        module: The model.
        inputs: The name and the type of each argument of `forward`, in their order.
        outputs: Names for the outputs. The default is "output", or "output_0" and so on.
        weights: With "bound", the parameters' present values become constants, which the compiler
            packs. With "passed", they follow the inputs, in the order of `named_parameters`.

    Raises:
        Error: An argument is wrong, or the layers don't fit the inputs.
    """
    if not isinstance(module, Module):
        raise Error(f"trace takes a supple.nn.Module, not {type(module).__name__}")
    if not isinstance(inputs, Mapping):
        raise Error('inputs must be a dict of types by name, such as {"x": ir.f32(n, 4)}')
    if weights not in ("bound", "passed"):
        raise Error(f'weights must be "bound" or "passed", not {weights!r}')
    if outputs is not None and not isinstance(outputs, list | tuple):
        raise Error(f"outputs must be a list of names, not {outputs!r}")

    def forward(*values: Value) -> tuple[list[object], list[str]]:
        given = module(*values)
        results = list(_leaves(given))
        if not results:
            raise Error(f"{type(module).__name__}.forward returns nothing")
        if outputs is None and isinstance(given, Mapping):
            return results, [name for name, value in given.items() if value is not None]
        return results, list(outputs or [])

    return module._model().trace(dict(inputs), weights == "passed", forward)
