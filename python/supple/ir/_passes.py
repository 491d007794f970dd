"""Passes that work on functions as objects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeVar, overload

from supple import _jobs
from supple._compiler.ir import Function, Module, Operator, Value, rewrite_values
from supple._pipeline import Pipeline
from supple._runtime import Error
from supple.ir._patterns import Match, Pattern, as_pattern

Rule = Callable[[Match], object]
# Each remark is a node, and the reason why a pass left it alone.
Remarks = list[tuple[str, str]]
Model = TypeVar("Model", Function, Module)


class Pass:
    """A step from one function to another with the same signature, for a `supple.Pipeline`.

    Calling it applies it to a function. The class also works as a decorator.

    Args:
        run: Takes a `Function`. It gives another, or None to change nothing.
        changes_results: It changes the results on purpose, so `verify_each` compares the later
            passes with what this one gives.
    """

    def __init__(
        self, run: Callable[[Function], Function | None], *, changes_results: bool = False
    ) -> None:
        if not callable(run):
            raise Error(f"a pass is made of a function, not {run!r}")
        self._run = run
        self.changes_results = bool(changes_results)
        self.__name__ = getattr(run, "__name__", "unnamed")
        self.__doc__ = run.__doc__

    def __call__(self, function: Function) -> Function:
        return self._apply(function, [])

    def __repr__(self) -> str:
        return f"<Pass {self.__name__}>"

    def _apply(self, function: Function, remarks: Remarks) -> Function:
        if not isinstance(function, Function):
            raise Error(f"a pass takes an ir.Function, not {function!r}")
        result = self._run(function)
        if not isinstance(result, Function | None):
            raise Error(f"{_described(self._run)} must give a function or None, not {result!r}")
        return result or function


class _Rewrite(Pass):
    def __init__(self, pattern: Pattern, rule: Rule, changes_results: bool) -> None:
        super().__init__(rule, changes_results=changes_results)  # type: ignore[arg-type]
        self._pattern = pattern
        self._rule = rule

    def _apply(self, function: Function, remarks: Remarks) -> Function:
        def replace(match: Match) -> object:
            replacement = self._rule(match)
            if (binding := match.root.producer) and replacement is None:
                remarks.extend((binding.origin or binding.op.name, why) for why in match._reasons)
            return replacement

        def find(value: Value) -> Callable[[], object] | None:
            match = self._pattern.match(value)
            return None if match is None else functools.partial(replace, match)

        return rewrite_values(function, find, _described(self._rule))


@overload
def rewrite(pattern: Pattern | Operator, rule: Rule, *, changes_results: bool = False) -> Pass: ...
@overload
def rewrite(
    pattern: Pattern | Operator, *, changes_results: bool = False
) -> Callable[[Rule], Pass]: ...
def rewrite(
    pattern: Pattern | Operator, rule: Rule | None = None, *, changes_results: bool = False
) -> Pass | Callable[[Rule], Pass]:
    """Makes a pass that replaces each value that matches a pattern. Without `rule`, it decorates.

    The pass visits the bindings in order, also within branches and loops. What a rule builds is not
    offered to it again, but may be an operand in a later match. In a loop, the rule may see a
    binding more than once. What nothing uses afterwards is removed.

    Args:
        pattern: What to look for. An operator stands for any use of it.
        rule: Takes the `Match`. It gives a value or an array of the same type as `match.root`, or
            None to leave that alone. For a binding with several results, it gives a list.
        changes_results: As for `Pass`.
    """
    whole = as_pattern(pattern)
    if rule is None:
        return lambda rule: _Rewrite(whole, rule, changes_results)
    return _Rewrite(whole, rule, changes_results)


def optimize(
    model: Model,
    passes: Pipeline | Iterable[str | Pass] | None = None,
    *,
    target: str = "cpu",
    verify_each: bool = False,
    explain: bool | Callable[[str], object] = False,
) -> Model:
    """Runs passes, and gives their result instead of code.

    Args:
        model: A function or a module.
        passes: A pipeline, or a list of passes and standard passes' names. By default all run.
        target: As for `supple.compile`.
        verify_each: As for `supple.compile`.
        explain: As for `supple.compile`.
    """
    if not isinstance(model, Function | Module):
        raise Error(f"optimize takes an ir.Function or an ir.Module, not {model!r}")
    pipeline = passes if isinstance(passes, Pipeline) else Pipeline(passes)
    job = _jobs.new_job()
    job.set_target(target, None)
    job.set_pipeline(pipeline._native, bool(verify_each))
    job.explains = bool(explain)
    result = _jobs.run(job, job.optimize, model, explain)
    if isinstance(model, Module) and isinstance(result, Function):
        result = Module({result.name: result})
    assert isinstance(result, type(model))
    return result


def _described(function: object) -> str:
    code = getattr(function, "__code__", None)
    if code is None:
        return repr(function)
    return f"{code.co_name} ({code.co_filename}, line {code.co_firstlineno})"
