"""Exports a model once for each way that it takes through the conditions on its sizes.

An export holds only where its conditions do. So the model is exported again where one fails:

    x * 2 if n > 200 else x * 3      n <= 200: x * 3
                                     n > 200:  x * 2

Exports that come to the same graph are one variant. The search need not be complete, since a call
that no variant is for is refused.
"""

import collections
import functools
from dataclasses import dataclass

import sympy
import torch
from onnxscript import ir
from torch._subclasses import FakeTensorMode
from torch._subclasses.fake_tensor import DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.onnx import OnnxExporterError

from supple._runtime import Error
from supple._torch import exporting, progress
from supple._torch.axes import Axes, Sizes, size_of
from supple._torch.flat_model import FlatModel, Tensors
from supple._torch.probing import Prober, Sample
from supple._torch.quiet import summary
from supple._torch.variants import conditions
from supple._torch.variants.conditions import Expression, Recording
from supple._torch.variants.fingerprint import Fingerprint

MOST_VARIANTS = 8
MOST_EXPORTS = 32
MOST_VALUES = 3
# How many sizes PyTorch may refuse, before a condition counts as the model's own.
MOST_REFUSALS = 8

# Conditions that all hold.
Case = list[Expression]


class FixedAxisError(Error):
    """Python's own code needs that size, so a trace would fix it too, but without a word."""


@dataclass
class Variant:
    program: torch.export.ExportedProgram
    fingerprint: Fingerprint
    # Those of its export.
    sizes: Sizes
    # It is for the sizes at which one of these holds.
    cases: list[Case]

    @functools.cached_property
    def model(self) -> ir.Model:
        return exporting.translate(self.program)

    def covers(self, sizes: Sizes) -> bool:
        return any(conditions.hold(case, sizes) for case in self.cases)


class Search:
    def __init__(self, model: FlatModel, axes: Axes, prober: Prober, base: Sample) -> None:
        self.variants: list[Variant] = []
        # At the sizes that were exported, where those are small enough to run.
        self.samples: list[Sample] = []
        # Sizes that PyTorch may take but that have no variant, each with the reason.
        self.gaps: list[str] = []
        self._model = model
        self._axes = axes
        self._prober = prober
        self._base = base
        self._failed: list[Case] = []
        # Those of them that PyTorch may take.
        self._unconverted: list[Case] = []
        self._refused: list[Sizes] = []
        self._exports = 0

    def run(self) -> None:
        first = self._add(self._base.sizes, Recording(self._axes))
        pending = collections.deque((each, first, self._base.sizes) for each in first)
        while pending:
            condition, _, start = entry = pending.popleft()
            if self._is_taken_by_value(condition):
                axis = self._axes.describe_symbol(min(x.name for x in condition.free_symbols))
                reason = f"Python's code needs the value of {condition.lhs}, which fixes {axis}"
                if condition in first:
                    raise FixedAxisError(reason)
                self.gaps.append(f"{self._axes.describe_sizes(start)} or nearby: {reason}")
            elif found := self._explore(*entry):
                case, sizes = found
                pending += [entry, *((each, case, sizes) for each in case)]

    def covers(self, sizes: Sizes) -> bool:
        return any(variant.covers(sizes) for variant in self.variants)

    def _is_taken_by_value(self, condition: Expression) -> bool:
        """As by `int` or `range`. Each value would then be a case of its own."""
        if not isinstance(condition, sympy.Eq) or not condition.rhs.is_Number:
            return False
        cases = [case for variant in self.variants for case in variant.cases] + self._unconverted
        equations = (x for case in cases for x in case if isinstance(x, sympy.Eq))
        # A chain of comparisons also records those that failed.
        denied = {x.args for case in cases for x in case if isinstance(x, sympy.Ne)}
        values = {x.rhs for x in equations if x.lhs == condition.lhs and x.args not in denied}
        return len(values) > MOST_VALUES

    def _explore(
        self, condition: Expression, case: Case, start: Sizes
    ) -> tuple[Case, Sizes] | None:
        """Adds a case in which the condition fails. Gives that, and the sizes of its export."""
        candidates = conditions.violations(condition, start, self._axes)
        # The other conditions may be the model's own, so it is best if they still hold.
        others = [each for each in case if each != condition]
        candidates.sort(key=lambda at: (self._is_empty(at), not conditions.hold(others, at)))
        refusals = 0
        for sizes in candidates:
            if self.covers(sizes) or any(conditions.hold(each, sizes) for each in self._failed):
                continue
            sample = None
            if self._prober.can_afford(sizes, self._base.sizes):
                moved = next((name for name in sizes if sizes[name] != start[name]), None)
                sample = None if sizes in self._refused else self._prober.run(sizes, moved)
                if sample is None:
                    self._refused.append(sizes)
                    if (refusals := refusals + 1) == MOST_REFUSALS:
                        return None
                    continue
            recording = Recording(self._axes)
            try:
                added = self._add(sizes, recording)
            except Exception as error:
                self._failed.append([*recording.conditions(), ~condition])
                if not self._is_empty(sizes) and (sample or not _is_models_refusal(error)):
                    self.gaps.append(f"{self._axes.describe_sizes(sizes)}: {summary(error)}")
                    self._unconverted.append(self._failed[-1])
                if self._is_taken_by_value(condition):
                    return [], sizes
                continue
            if sample is not None and not self._is_empty(sizes):
                self.samples.append(sample)
            return added, sizes
        return None

    def _add(self, sizes: Sizes, recording: Recording) -> Case:
        """Exports the model at those sizes."""
        if self._exports == MOST_EXPORTS:
            raise Error(f"it has more than {MOST_EXPORTS} cases")
        self._exports += 1
        progress.set_activity(f"exporting, case {self._exports}")
        inputs = self._stand_ins(sizes)
        # PyTorch's reasoning is frail where a symbol is 0 or 1, so those get cases of their own.
        dynamic = [[a for a in self._axes.of(i) if x.shape[a] > 1] for i, x in enumerate(inputs)]
        program = exporting.capture(self._model, inputs, dynamic, recording.start)
        self._refuse_fixed_axes(recording)
        program = exporting.decompose(program)
        self._refuse_fixed_axes(recording)
        case = recording.conditions()
        if not conditions.hold(case, sizes):
            raise Error(f"it assumes {conditions.as_text(case)}")
        fingerprint = Fingerprint(program, recording)
        if same := next((x for x in self.variants if x.fingerprint.covers(fingerprint)), None):
            same.cases.append(case)
            return case
        variant = Variant(program, fingerprint, sizes, [case])
        # The first is translated only later. If that fails, a trace still needs its cases.
        if self.variants:
            if self._is_empty(sizes):
                raise Error("empty inputs are not worth a graph of their own")
            if len(self.variants) == MOST_VARIANTS:
                raise Error(f"it has more than {MOST_VARIANTS} branches")
            if _results_of(program) != _results_of(self.variants[0].program):
                raise Error("its results have other types or ranks there")
            _ = variant.model
        self.variants.append(variant)
        return case

    def _refuse_fixed_axes(self, recording: Recording) -> None:
        """Only a later export may be for a single size."""
        for axis, size in conditions.equalities(recording.conditions()).items():
            if size.is_Integer and not self.variants:
                raise FixedAxisError(f"it fixes {self._axes.describe_symbol(axis.name)} at {size}")

    def _stand_ins(self, sizes: Sizes) -> Tensors:
        """Inputs without elements, so that no size is too large to export at."""
        with FakeTensorMode():
            return [
                torch.empty(
                    [size_of(size, sizes) for size in self._axes.shape_of(position)],
                    dtype=each.example.dtype,
                    device=each.example.device,
                )
                for position, each in enumerate(self._axes.inputs)
            ]

    def _is_empty(self, sizes: Sizes) -> bool:
        return any(n == 0 and not self._axes.is_cache_length(name) for name, n in sizes.items())


def _is_models_refusal(error: Exception) -> bool:
    """Where the inputs are too large to run, the export is all there is to ask."""
    own = (Error, GuardOnDataDependentSymNode, DynamicOutputShapeException, OnnxExporterError)
    return not isinstance(error, own)


def _results_of(program: torch.export.ExportedProgram) -> list[tuple[torch.dtype, int]]:
    results = (node.meta["val"] for node in program.graph.output_node().args[0])
    return [(result.dtype, result.ndim) for result in results]
