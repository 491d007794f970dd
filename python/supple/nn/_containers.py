"""Modules that hold a list of others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from supple._runtime import Error
from supple.nn._module import Module


class ModuleList(Module):
    """A list of modules, which are registered as "0", "1" and so on. A plain list registers none.

    It has a length, and can be iterated and indexed. A slice of it is a plain list.
    """

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        super().__init__()
        if not isinstance(modules, Iterable):
            raise Error(f"ModuleList takes a list of modules, not {type(modules).__name__}")
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> None:
        """Adds a module at the end."""
        self._put(str(len(self)), module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        """The modules in their order."""
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        return list(self)[index]

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(list(self._modules)[index], module)

    def _put(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise Error(f"{type(self).__name__} holds modules, not {module!r}")
        setattr(self, name, module)


class Sequential(ModuleList):
    """Gives each layer's output to the next. A slice of it is a Sequential too."""

    def __init__(self, *layers: Module) -> None:
        super().__init__(layers)

    def __getitem__(self, index: int | slice) -> Any:
        part = super().__getitem__(index)
        return Sequential(*part) if isinstance(index, slice) else part

    def forward(self, input: Any) -> Any:
        """Applies the layers in their order."""
        for layer in self:
            input = layer(input)
        return input
