"""A model of any kind as a module from tensors to tensors."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from supple._runtime import Error
from supple._torch import torchscript, trees
from supple._torch.callables import FunctionModule

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Input:
    path: trees.Path
    example: torch.Tensor
    is_cached: bool

    @property
    def name(self) -> str:
        return trees.name_of(self.path)

    @property
    def group(self) -> str:
        """The name of its cache, or else its own."""
        return trees.name_of(self.path[:-2] if self.is_cached else self.path)


class Arguments:
    """The example's arguments by name. Those that are not tensors keep their values."""

    def __init__(self, model: Any, examples: Any, keywords: Mapping[str, Any] | None) -> None:
        if isinstance(examples, Mapping):
            examples, keywords = (), {**examples, **(keywords or {})}
        positional = examples if type(examples) in (tuple, list) else (examples,)
        names = _parameter_names(model)
        names += [f"input_{i}" for i in range(len(names), len(positional))]
        self.positional = names[: len(positional)]
        self.values = dict(zip(self.positional, positional, strict=True))
        for name, value in (keywords or {}).items():
            if name in self.values:
                raise Error(f'the example gives "{name}" twice')
            self.values[name] = value
        self.inputs = []
        for path, value, cached in trees.leaves(self.values):
            if isinstance(value, torch.Tensor):
                self.inputs.append(Input(path, value.detach(), cached))
            elif hasattr(value, "__array_interface__"):
                raise Error(f'the example of "{trees.name_of(path)}" must be a torch.Tensor')
        if not self.inputs:
            raise Error("the example has no tensor")

    def fill(self, tensors: Tensors) -> tuple[list[Any], dict[str, Any]]:
        by_path = {each.path: tensor for each, tensor in zip(self.inputs, tensors, strict=True)}
        values = trees.with_tensors(self.values, by_path.__getitem__)
        return [values.pop(name) for name in self.positional], values


class FlatModel(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.model = model
        self.arguments = arguments
        # Exporters set this mode on all modules within, which an exported one refuses.
        self.training = False

    def train(self, mode: bool = True) -> "FlatModel":
        return self

    def named_results(self, tensors: Tensors) -> dict[str, torch.Tensor]:
        # With copies, a model that writes to its inputs leaves the example as it was.
        positional, keywords = self.arguments.fill([tensor.clone() for tensor in tensors])
        taken = {each.name for each in self.arguments.inputs}
        return trees.named_results(self.model(*positional, **keywords), taken)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named_results(tensors).values())


def read_model(model: object) -> Any:
    """A module or an ExportedProgram."""
    if isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        return model
    if callable(model) and not isinstance(model, type):
        return FunctionModule(model)
    if not isinstance(model, str | os.PathLike):
        raise Error(
            "from_torch takes a module, a function, an ExportedProgram or a saved model, "
            f"not a {type(model).__name__}"
        )
    path = os.fspath(model)
    try:
        if path.endswith(".pt2"):
            return torch.export.load(path)
        return torchscript.function("load")(path, map_location="cpu")
    except Exception as error:
        raise Error(
            f'cannot read "{path}" as TorchScript or as an ExportedProgram (.pt2): {error}\n'
            "note: a checkpoint holds only weights; load it into its module, and pass that"
        ) from None


def _parameter_names(model: Any) -> list[str]:
    if schema := getattr(model.forward, "schema", None):
        first = 0 if isinstance(model.forward, torch._C.ScriptFunction) else 1
        return [argument.name for argument in schema.arguments[first:]]
    if inspect.isbuiltin(model.forward):
        return []
    return [
        name
        for name, parameter in inspect.signature(model.forward).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
