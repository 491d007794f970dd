"""What the standard layers share. Each is a thin class around the C++ layer of its name."""

from __future__ import annotations

from typing import Any, ClassVar

from supple._compiler.ir import Value
from supple._compiler.nn import Layer, Parameter
from supple._runtime import Error
from supple.nn._module import Module


class Standard(Module):
    """Its parameters may be replaced by others of the same shape, and its inner layers may not."""

    # The parameters that an option may leave out, which then are None.
    _optional: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **arguments: object) -> None:
        super().__init__()
        kind = next(each for each in type(self).__mro__ if _is_standard(each))
        vars(self)["_recipe"] = _Recipe(kind.__name__, arguments)
        vars(self)["_layer"] = self._new_layer()
        self._parameters.update(self._layer.parameters())
        vars(self)["_built_in"] = {name.partition(".")[0] for name in self._parameters}

    def forward(self, input: Value) -> Value:
        """Applies the layer."""
        return self._layer.run(input)[0]

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_built_in", ()):
            return self._part(name)
        if name in self._optional:
            return None
        try:
            return super().__getattr__(name)
        except AttributeError:
            arguments = vars(self)["_recipe"].arguments if "_recipe" in vars(self) else {}
            if name not in arguments:
                raise
            return arguments[name]

    def _new_layer(self) -> Layer:
        return self._recipe.build()  # type: ignore[no-any-return]

    def _register(self, name: str, value: object) -> None:
        if name in self._built_in or name in self._optional:
            self._tie(name, value)
        elif name in self._recipe.arguments:
            if value != self._recipe.arguments[name]:
                raise Error(f"{name} can't be changed once the {self._recipe.kind} is made")
        else:
            super()._register(name, value)

    def _part(self, path: str) -> Parameter | _InnerLayer:
        if path in self._parameters:
            return self._parameters[path]
        if not any(name.startswith(f"{path}.") for name in self._parameters):
            raise AttributeError(f"{self._recipe.kind} has no parameter {path!r}")
        return _InnerLayer(self, path)

    def _tie(self, name: str, value: object) -> None:
        if name not in self._parameters or not isinstance(value, Parameter):
            raise Error(
                f"{self._recipe.kind}'s {name} can't become {value!r}\n"
                "note: in a standard layer, only a Parameter can be replaced, by one of its shape"
            )
        self._layer.tie(name, value)
        self._parameters[name] = value


def _is_standard(kind: type) -> bool:
    return kind.__module__.startswith("supple.nn.")


class _Recipe:
    """The arguments of a layer, by which a copy of it is made."""

    def __init__(self, kind: str, arguments: dict[str, object]) -> None:
        self.kind, self.arguments = kind, arguments

    def __deepcopy__(self, memo: dict[int, object]) -> _Recipe:
        return self

    def build(self) -> Layer:
        return Layer(self.kind, {name: self._native(name) for name in self.arguments})

    def _native(self, name: str) -> object:
        given = self.arguments[name]
        if not isinstance(given, Module):
            return given
        # The C++ layer calls the C++ side of its argument, which knows of no override.
        standard = next(each for each in type(given).__mro__ if _is_standard(each))
        if type(given).forward is not standard.forward:  # type: ignore[attr-defined]
            raise Error(f"{self.kind}: {name} must be a standard layer, with its own forward")
        return given._layer


class _InnerLayer:
    """The parameters of a layer within a standard one, such as `attention.out_proj`."""

    _owner: Standard
    _path: str

    def __init__(self, owner: Standard, path: str) -> None:
        vars(self).update(_owner=owner, _path=path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._owner._part(f"{self._path}.{name}")

    def __getitem__(self, index: int) -> Any:
        try:
            return getattr(self, str(index))
        except AttributeError as error:
            raise IndexError(error) from None

    def __setattr__(self, name: str, value: object) -> None:
        self._owner._tie(f"{self._path}.{name}", value)

    def __call__(self, *inputs: object) -> None:
        raise Error(f"{self._path} is part of a {self._owner._recipe.kind}, and can't run alone")
