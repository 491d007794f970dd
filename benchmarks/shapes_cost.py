"""What symbolic shapes cost Supple: against static builds, at a new shape, on long sequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import TypeVar

from harness.cases import Case
from harness.contestant import Contestant
from harness.engines import SUPPLE
from harness.measure import Settings, contestant, find_unseen, first_call, paired_seconds
from harness.reference import Reference, Sample
from harness.results import Gap
from reporting.tables import milliseconds, table

MOST_OVER_STATIC = 1.05
MOST_FIRST_CALL_OVER_STEADY = 1.3
MOST_LONG_OVER_SHORT = 11
SEQUENCE = "seq"  # the symbol that is stretched
SHORT, LONG = 30, 300

Figure = TypeVar("Figure")


class UnmeasuredError(Exception):
    """Supple failed, or gave a wrong result."""


@dataclass(frozen=True)
class Cost:
    name: str
    rows: Sequence[tuple[str, float, float]]  # the input, and the symbolic and static seconds
    first_call: float | None
    long_over_short: float | None

    @property
    def over_static(self) -> float:
        return geometric_mean(symbolic / static for _, symbolic, static in self.rows)

    def figures(self) -> list[tuple[str, float | None, float]]:
        """Each with its name and its limit."""
        return [
            ("Symbolic over static", self.over_static, MOST_OVER_STATIC),
            ("First call over steady", self.first_call, MOST_FIRST_CALL_OVER_STEADY),
            (f"{LONG} steps over {SHORT}", self.long_over_short, MOST_LONG_OVER_SHORT),
        ]

    def missed_targets(self) -> list[str]:
        return [
            f"{self.name}: {name.lower()} is {figure:.3f}, above {most}"
            for name, figure, most in self.figures()
            if figure is not None and figure > most
        ]


def static_flags(case: Case, sample: Sample) -> list[str]:
    return [
        f"--shape={name}={','.join(map(str, array.shape))}"
        for name, array in zip(case.dims, sample.inputs, strict=True)
        if array.ndim
    ]


def measure_cost(case: Case, settings: Settings) -> Cost:
    def sure(figure: Figure | Gap) -> Figure:
        if isinstance(figure, Gap):
            raise UnmeasuredError(f"{case.name}: {figure.detail}")
        return figure

    def time_pair(*pair: tuple[Contestant, Sample]) -> tuple[float, float]:
        return sure(paired_seconds(pair, settings))

    reference, rows = Reference(case), []
    over_steady = long_over_short = None
    with contestant(SUPPLE, case, settings) as symbolic:
        sure(symbolic.compile())
        for sample in reference.rows():
            with contestant(SUPPLE, case, settings, static_flags(case, sample)) as static:
                sure(static.compile())
                rows.append((sample.label, *time_pair((symbolic, sample), (static, sample))))
        if found := find_unseen(reference):
            over_steady = sure(first_call(symbolic, *found)).over_steady
        if case.is_recurrent and SEQUENCE in case.sizes(case.rows[0]):
            ratios = []
            for inputs in case.rows[0], case.rows[-1]:
                stretched = (case.resized(inputs, {SEQUENCE: steps}) for steps in (SHORT, LONG))
                short, long = time_pair(*((symbolic, reference.sample(each)) for each in stretched))
                ratios.append(long / short)
            long_over_short = max(ratios)
    return Cost(case.name, rows, over_steady, long_over_short)


def sections(costs: Sequence[Cost]) -> list[str]:
    if not costs:
        return []
    figures = costs[0].figures()
    summary = [
        [cost.name, *("" if figure is None else f"{figure:.2f}" for _, figure, _ in cost.figures())]
        for cost in costs
    ]
    summary.append(["**Limit**", *(f"{most:.2f}" for _, _, most in figures)])
    rows = (
        [cost.name, label, milliseconds(symbolic), milliseconds(static), f"{symbolic / static:.2f}"]
        for cost in costs
        for label, symbolic, static in cost.rows
    )
    return [
        "## What symbolic shapes cost\n\nRatios of times. The first is the geometric mean over the "
        "rows below. The last is the worse of those at the first and the last row's batch. For "
        "those two, each turn is cut in three, and the pair with the median ratio counts.\n\n"
        + table(["Model", *(name for name, _, _ in figures)], summary),
        "Milliseconds, of the one symbolic executable and of a build for each shape:\n\n"
        + table(["Model", "Input", "Symbolic", "Static", "Ratio"], rows, text_columns=2),
    ]
