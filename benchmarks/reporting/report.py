"""The comparison's results as sections of Markdown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from harness.engines import BASELINE, ENGINES, SUPPLE
from harness.results import Figures, FirstCall, Gap, ModelResult, faster_than_supple, mean_ratio
from reporting.tables import milliseconds, table, three_digits

Figure = TypeVar("Figure")
MEBIBYTE = 1 << 20


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}"


def first_call_seconds(result: ModelResult) -> Figures:
    calls = result.first_calls.items()
    return {engine: each if isinstance(each, Gap) else each.seconds for engine, each in calls}


@dataclass(frozen=True)
class Report:
    results: Sequence[ModelResult]
    engines: Sequence[str]
    peak: float  # operations a second

    @property
    def titles(self) -> list[str]:
        return [ENGINES[engine].title for engine in self.engines]

    def cells(
        self, figures: Mapping[str, Figure | Gap], show: Callable[[Figure], str]
    ) -> list[str]:
        found = (figures.get(engine, Gap("not measured")) for engine in self.engines)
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
        return (
            "## Steady latency\n\nMilliseconds. The ratio is ONNX Runtime's time over Supple's. "
            '"Each in turn" is one call at each shape above it.\n\n'
            + table(["Model", "Input", *self.titles, "Ratio"], rows, text_columns=2)
        )

    def means(self) -> str:
        others = [engine for engine in self.engines if engine != SUPPLE]
        rows = [[each.name, *(times(each.mean_ratio(e)) for e in others)] for each in self.results]
        rows.append(["**Mean**", *(times(mean_ratio(self.results, each)) for each in others)])
        return (
            "## Speed-up\n\nThe geometric mean of each engine's time over Supple's, on the rows "
            "that both ran.\n\n" + table(["Model", *(ENGINES[each].title for each in others)], rows)
        )

    def share_of_peak(self) -> str:
        def shares(operations: int, seconds: Figures) -> list[str]:
            return self.cells(seconds, lambda each: f"{operations / each / self.peak:.0%}")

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
            f"## Share of the peak\n\nThe peak is {self.peak / 1e9:.0f} GFLOP/s, measured with "
            "float32 multiply-adds in registers. Operations are those of products and convolutions "
            "as the direct algorithms do them, so an engine that needs fewer can pass 100%.\n\n"
            + table(["Model", "Input", "MFLOP", *self.titles], rows, text_columns=2)
        )

    def first_calls(self) -> str:
        def show(call: FirstCall) -> str:
            return f"{milliseconds(call.seconds)} ({call.over_steady:.2f}x)"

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
            "## Compile time\n\nSeconds from the ONNX file to a model that can be called. PyTorch "
            "runs eagerly, and only builds its module. TVM uses its default pipeline for the CPU, "
            "untuned.\n\n" + table(["Model", *self.titles], rows)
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
        def winners(figures: Figures) -> str:
            return ", ".join(ENGINES[engine].title for engine in faster_than_supple(figures))

        rows = [
            [model.name, row.label, winners(row.seconds), times(row.ratio(faster[0]))]
            for model in self.results
            for row in model.rows
            if (faster := faster_than_supple(row.seconds))
        ]
        header = ["Model", "Input", "Faster than Supple", "Best time over Supple's"]
        steady = table(header, rows, 3) if rows else "No engine has a lower steady latency."
        others = [
            [
                each.name,
                *map(winners, (first_call_seconds(each), each.compile_seconds, each.peak_bytes)),
            ]
            for each in self.results
        ]
        header = ["Model", "Quicker first call", "Quicker compile", "Less memory"]
        return f"## Where Supple loses\n\n{steady}\n\n{table(header, others, len(header))}"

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
        sections = [self.latency(), self.share_of_peak(), self.first_calls()]
        sections += [self.compile_times(), self.memory()]
        if SUPPLE in self.engines and len(self.engines) > 1:
            sections = [self.means(), *sections, self.losses()]
        return [section for section in (*sections, self.gaps()) if section]
