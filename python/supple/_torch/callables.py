"""Makes a module of a method or a plain function, and finds the modules that it uses."""

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

# How far a module may lie from a function's variables, as in `self.stages[0].net`.
MOST_INDIRECTIONS = 5


class FunctionModule(torch.nn.Module):
    """Exporters see only a module's own weights, so it owns the modules that its function uses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function
        self.used = torch.nn.ModuleList()
        for module in _modules_named_by(function):
            self._adopt(module)

    @property
    def is_script(self) -> bool:
        return isinstance(self.forward, torch._C.ScriptFunction | torch._C.ScriptMethod)

    def find_modules(self, run: Callable[[], object]) -> None:
        """Adds each module that `run` calls. Their modes and buffers stay as they were."""
        thread = threading.get_ident()
        known: set[torch.nn.Module] = set()
        with contextlib.ExitStack() as undo, torch.no_grad():

            def prepare(module: torch.nn.Module) -> None:
                for each in set(module.modules()) - known:
                    known.add(each)
                    undo.callback(setattr, each, "training", each.training)
                    each.training = False
                    for buffer in each.buffers(recurse=False):
                        undo.callback(buffer.data.copy_, buffer.clone())

            def on_call(module: torch.nn.Module, _: object) -> None:
                if threading.get_ident() == thread and module not in known:
                    prepare(module)
                    self._adopt(module)

            prepare(self)
            undo.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(on_call))
            # The next run reports a failure.
            with contextlib.suppress(Exception):
                run()

    def _adopt(self, module: torch.nn.Module) -> None:
        if module not in set(self.modules()):
            self.used.append(module)


def _modules_named_by(function: Any) -> Iterator[torch.nn.Module]:
    """Those whose methods or weights it may use without calling the module itself."""
    values: list[Any] = []
    while isinstance(function, functools.partial):
        values += [*function.args, *function.keywords.values()]
        function = function.func
    values.append(getattr(function, "__self__", None))
    function = inspect.unwrap(function)
    if inspect.isfunction(function) or inspect.ismethod(function):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            scope = inspect.getclosurevars(function)
            values += [*scope.nonlocals.values(), *scope.globals.values()]
    for _ in range(MOST_INDIRECTIONS):
        yield from (each for each in values if isinstance(each, torch.nn.Module))
        values = list({id(part): part for each in values for part in _parts_of(each)}.values())


def _parts_of(value: object) -> Iterable[object]:
    """The elements of a container, or the attributes of a plain object."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, torch.nn.Module | type | types.ModuleType):
        return ()
    return list(getattr(value, "__dict__", {}).values())
