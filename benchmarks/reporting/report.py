"""The comparison's results as sections of Markdown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from harness.engines import BASELINE, ENGINES, PYTORCH, SUPPLE
from harness.measure import MIXED
from harness.results import Figures, FirstCall, Gap, ModelResult, faster_than_supple, mean_ratio
from reporting.tables import milliseconds, table, three_digits

Figure = TypeVar("Figure")
MEBIBYTE = 1 << 20


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def first_call_seconds(result: ModelResult) -> Figures:
    calls = result.first_calls.items()
    return {engine: each if isinstance(each, Gap) else each.seconds for engine, each in calls}


@dataclass(frozen=True)
class Report:
    results: Sequence[ModelResult]
    engines: Sequence[str]
    peak: float | None = None  # operations a second

    @property
    def titles(self) -> list[str]:
        return [ENGINES[engine].title for engine in self.engines]

    @property
    def rivals(self) -> list[str]:
        """The engines that Supple's means are taken against."""
        return [each for each in self.engines if each != SUPPLE and ENGINES[each].has_mean]

    def cells(
        self, figures: Mapping[str, Figure | Gap], show: Callable[[Figure], str]
    ) -> list[str]:
        found = (figures.get(engine, Gap("-")) for engine in self.engines)
        return [each.brief if isinstance(each, Gap) else show(each) for each in found]

    def versions(self) -> str:
        known = {e: v for result in self.results for e, v in result.versions.items() if v}
        return ", ".join(f"{ENGINES[engine].title} {version}" for engine, version in known.items())

    def latency(self) -> str:
        rows = (
            [
                model.name,
                row.label,
                *self.cells(row.seconds, milliseconds),
                times(row.ratio(BASELINE)),
            ]
            for model in self.results
            for row in model.rows
        )
        is_mixed = any(row.label == MIXED for model in self.results for row in model.rows)
        return (
            "## Steady latency\n\nMilliseconds. The ratio is ONNX Runtime's time over Supple's."
            + ' "Each in turn" is one call at each shape above it.' * is_mixed
            + "\n\n"
            + table(["Model", "Input", *self.titles, "Ratio"], rows, text_columns=2)
        )

    def summary(self) -> str:
        groups: dict[str, list[ModelResult]] = {}
        for result in self.results:
            groups.setdefault(result.precision, []).append(result)
        lines = []
        for precision, group in groups.items():
            rows = [row for result in group for row in result.rows]
            right = sum(
                all(isinstance(row.seconds[SUPPLE], float) for row in each.rows) for each in group
            )
            means = (times(mean_ratio(group, engine)) for engine in self.rivals)
            lost = sum(row.is_loss for row in rows)
            lines.append([precision, *means, f"{right} of {len(group)}", f"{lost} of {len(rows)}"])
        titles = (ENGINES[engine].title for engine in self.rivals)
        return (
            "## Summary\n\nThe geometric mean of each engine's time over Supple's: above 1, Supple "
            "is faster. Each model weighs the same. A row that Supple refuses or gets wrong has no "
            "time, so it is in no mean, and counts as lost.\n\n"
            + table(["Precision", *titles, "Models that Supple runs", "Rows lost"], lines)
        )

    def means(self) -> str:
        rows = (
            [each.name, each.precision, *(times(each.mean_ratio(e)) for e in self.rivals)]
            for each in self.results
        )
        header = ["Model", "Precision", *(ENGINES[engine].title for engine in self.rivals)]
        return (
            "## Speed-up by model\n\nThe geometric mean of each engine's time over Supple's, on "
            "the rows that both ran.\n\n" + table(header, rows, text_columns=2)
        )

    def errors(self) -> str:
        rows = [
            [each.name, *self.cells(each.errors, lambda error: f"{error:.2%}")]
            for each in self.results
            if each.errors
        ]
        if not rows:
            return ""
        return (
            "## Quantization error\n\nThe root-mean-square distance of the first output from the "
            "float32 model's, relative to that output's own size, at the first row.\n\n"
            + table(["Model", *self.titles], rows)
        )

    def share_of_peak(self) -> str:
        if not (peak := self.peak):
            return ""

        def shares(operations: int, seconds: Figures) -> list[str]:
            return self.cells(seconds, lambda each: f"{operations / each / peak:.0%}")

        rows = (
            [
                model.name,
                row.label,
                three_digits(row.operations / 1e6),
                *shares(row.operations, row.seconds),
            ]
            for model in self.results
            for row in model.rows
        )
        return (
            f"## Share of the peak\n\nThe peak is {peak / 1e9:.0f} GFLOP/s, measured with "
            "float32 multiply-adds in registers. Operations are those of GEMMs and convolutions "
            "as the direct algorithms do them, so an engine that needs fewer can pass 100%.\n\n"
            + table(["Model", "Input", "MFLOP", *self.titles], rows, text_columns=2)
        )

    def first_calls(self) -> str:
        def show(call: FirstCall) -> str:
            return f"{milliseconds(call.seconds)} ({call.over_steady:.2f}x)"

        if not any(each.first_calls for each in self.results):
            return ""
        rows = ([each.name, *self.cells(each.first_calls, show)] for each in self.results)
        return (
            "## First call at a new shape\n\nMilliseconds, and over the steady time at that shape. "
            "The call follows others at a slightly larger shape, so memory is large enough. Each "
            "is the median over several shapes.\n\n" + table(["Model", *self.titles], rows)
        )

    def compile_times(self) -> str:
        rows = (
            [each.name, *self.cells(each.compile_seconds, lambda seconds: f"{seconds:.2f}")]
            for each in self.results
        )
        return (
            "## Compile time\n\nSeconds from the ONNX file to a model that can be called."
            + " PyTorch runs eagerly, and only builds its module." * (PYTORCH in self.engines)
            + "\n\n"
            + table(["Model", *self.titles], rows)
        )

    def memory(self) -> str:
        rows = (
            [each.name, *self.cells(each.peak_bytes, lambda count: f"{count / MEBIBYTE:.0f}")]
            for each in self.results
        )
        return (
            "## Peak memory\n\nResident MiB of a Python process that runs every row. Supple's "
            "loads a compiled file; the other engines compile in that process.\n\n"
            + table(["Model", *self.titles], rows)
        )

    def losses(self) -> str:
        others = [engine for engine in self.engines if engine != SUPPLE]
        rows = [
            [
                model.name,
                row.label,
                ours.brief if isinstance(ours := row.seconds[SUPPLE], Gap) else milliseconds(ours),
                *(times(row.ratio(engine)) for engine in others),
            ]
            for model in self.results
            for row in model.rows
            if row.is_loss
        ]
        if not rows:
            return "## Where Supple loses\n\nNo engine has a lower steady latency in any row."
        header = ["Model", "Input", "Supple, ms", *(ENGINES[engine].title for engine in others)]
        return (
            "## Where Supple loses\n\nEvery row in which another engine is faster, or Supple has "
            "no right result. Under each engine is its time over Supple's.\n\n"
            + table(header, rows, text_columns=2)
        )

    def other_losses(self) -> str:
        def winners(figures: Figures) -> str:
            return ", ".join(ENGINES[engine].title for engine in faster_than_supple(figures))

        columns: dict[str, list[Figures]] = {
            "Quicker first call": [first_call_seconds(each) for each in self.results],
            "Quicker compile": [each.compile_seconds for each in self.results],
            "Less memory": [each.peak_bytes for each in self.results],
        }
        columns = {title: figures for title, figures in columns.items() if any(figures)}
        rows = (
            [each.name, *(winners(column[i]) for column in columns.values())]
            for i, each in enumerate(self.results)
        )
        return "## Other losses\n\n" + table(["Model", *columns], rows, len(columns) + 1)

    def gaps(self) -> str:
        models: dict[tuple[str, Gap], list[str]] = {}
        for engine in self.engines:
            for result in self.results:
                for gap in result.gaps(engine):
                    models.setdefault((ENGINES[engine].title, gap), []).append(result.name)
        rows = [
            [title, ", ".join(names), gap.brief, gap.detail]
            for (title, gap), names in models.items()
        ]
        return "## Gaps\n\n" + table(["Engine", "Models", "Cell", "Why"], rows, 4) if rows else ""

    def sections(self) -> list[str]:
        speeds = [self.latency(), self.errors(), self.share_of_peak(), self.first_calls()]
        costs = [self.compile_times(), self.memory()]
        if SUPPLE in self.engines and len(self.engines) > 1:
            lead = [self.summary(), self.losses(), self.gaps(), self.means()]
            sections = [*lead, *speeds, *costs, self.other_losses()]
        else:
            sections = [*speeds, *costs, self.gaps()]
        return [section for section in sections if section]
