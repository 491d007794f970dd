"""What the comparison measured, and whether that meets the targets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from harness.engines import BASELINE, SUPPLE

# The speed targets of the seeded suite.
LEAST_MEAN_RATIO = 1.5
LEAST_MEAN_RATIO_ON_ONE_THREAD = 1.3
LEAST_RATIO = 0.9

REFUSED = "can't import"


@dataclass(frozen=True)
class Gap:
    """Why there is no figure: a few words for the cell, and more for a note."""

    brief: str
    detail: str = ""


Figures = Mapping[str, float | Gap]  # by engine


@dataclass(frozen=True)
class FirstCall:
    seconds: float
    over_steady: float


@dataclass(frozen=True)
class Row:
    label: str
    operations: int
    seconds: Figures

    def ratio(self, engine: str) -> float | None:
        """The engine's time over Supple's."""
        theirs, ours = self.seconds.get(engine), self.seconds.get(SUPPLE)
        return theirs / ours if isinstance(theirs, float) and isinstance(ours, float) else None

    @property
    def is_loss(self) -> bool:
        """Whether Supple has no right result, or another engine is faster."""
        return isinstance(self.seconds.get(SUPPLE), Gap) or bool(faster_than_supple(self.seconds))


@dataclass
class ModelResult:
    name: str
    compile_seconds: Figures
    most_compile_seconds: float = math.inf
    rows: list[Row] = field(default_factory=list)
    first_calls: Mapping[str, FirstCall | Gap] = field(default_factory=dict)
    peak_bytes: Figures = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    sweep_label: str = ""
    sweep: dict[int, Figures] = field(default_factory=dict)
    precision: str = "float32"
    errors: Figures = field(default_factory=dict)  # against the float32 model, at the first row

    def mean_ratio(self, engine: str) -> float | None:
        ratios = [ratio for row in self.rows if (ratio := row.ratio(engine))]
        return geometric_mean(ratios) if ratios else None

    def gaps(self, engine: str) -> list[Gap]:
        cells = [self.compile_seconds, *(row.seconds for row in self.rows), self.first_calls]
        found = (each.get(engine) for each in [*cells, *self.sweep.values()])
        return list(dict.fromkeys(each for each in found if isinstance(each, Gap) and each.detail))


def mean_ratio(results: Sequence[ModelResult], engine: str) -> float | None:
    """Each model weighs the same, however many rows it has."""
    means = [mean for result in results if (mean := result.mean_ratio(engine))]
    return geometric_mean(means) if means else None


def faster_than_supple(figures: Figures) -> list[str]:
    """The engines with a lower figure, or with any where Supple has none; the best first."""
    known = {engine: each for engine, each in figures.items() if isinstance(each, float)}
    ours = known.get(SUPPLE, math.inf)
    return sorted((each for each in known if known[each] < ours), key=lambda each: known[each])


def faults(results: Sequence[ModelResult]) -> list[str]:
    """What fails a run without speed targets. A model that Supple refuses is only a loss."""
    return [
        f"{result.name}, {engine}: {gap.detail}"
        for result in results
        for engine in (SUPPLE, BASELINE)
        for gap in result.gaps(engine)
        if (engine, gap.brief) != (SUPPLE, REFUSED)
    ]


def missed_targets(results: Sequence[ModelResult], threads: int) -> list[str]:
    missed = []
    for result in results:
        for engine in SUPPLE, BASELINE:
            missed += [f"{result.name}, {engine}: {gap.detail}" for gap in result.gaps(engine)]
        seconds, most = result.compile_seconds.get(SUPPLE), result.most_compile_seconds
        if isinstance(seconds, float) and seconds > most:
            missed.append(f"{result.name} compiles in {seconds:.2f} s, above {most:g} s")
        for row in result.rows:
            if (ratio := row.ratio(BASELINE)) and ratio < LEAST_RATIO:
                missed.append(f"{result.name}, {row.label}: {ratio:.3f}x, below {LEAST_RATIO}")
    least = LEAST_MEAN_RATIO_ON_ONE_THREAD if threads == 1 else LEAST_MEAN_RATIO
    if (mean := mean_ratio(results, BASELINE)) and mean < least:
        missed.append(f"the mean against ONNX Runtime is {mean:.3f}x, below {least}")
    return missed
