"""Has the engines take turns on one model."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness.arrays import Arrays
from harness.cases import Case
from harness.contestant import Contestant
from harness.engines import BASELINE, PYTORCH, SUPPLE, Job
from harness.reference import Reference, RefusedError, Sample, count_operations
from harness.results import Figures, FirstCall, Gap, ModelResult, Row

UNSEEN_SHAPES = 5
# The most of its limit that an engine spends on turns at one row, so that it reaches the others.
ROW_SHARE_OF_LIMIT = 0.05
# Supple and the baseline decide the verdict, so their limit is only there to end a hang.
JUDGED_LIMIT_FACTOR = 10
SWEEP_TURNS = 3
PIECES_OF_A_TURN = 3
MIXED = "each in turn"


@dataclass(frozen=True)
class Settings:
    command: Path
    threads: int
    turns: int
    turn_seconds: float
    limit: float
    in_depth: bool = True  # also count operations, and time mixed and unseen shapes


def contestant(
    engine: str, case: Case, settings: Settings, flags: Sequence[str] = ()
) -> Contestant:
    job = Job(case.model.resolve(), settings.threads, case.network, settings.command, flags)
    factor = JUDGED_LIMIT_FACTOR if engine in (SUPPLE, BASELINE) else 1
    return Contestant(engine, job, settings.limit * factor)


def steady_seconds(
    entries: Mapping[str, tuple[Contestant, Sequence[Sample]]], turns: int, turn_seconds: float
) -> dict[str, float | Gap]:
    """For each entry, the median call of its quietest turn. Its results are checked first."""
    checked = {key: each.check(samples) for key, (each, samples) in entries.items()}
    taken: dict[str, list[float]] = {key: [] for key in entries}
    spent = dict.fromkeys(entries, 0.0)
    for _ in range(turns):
        for key, (each, samples) in entries.items():
            once = checked[key]
            if isinstance(once, Gap) or spent[key] + 3 * once > each.limit * ROW_SHARE_OF_LIMIT:
                continue
            before = each.spent
            seconds = each.take_turn(samples, turn_seconds)
            spent[key] += each.spent - before
            if isinstance(seconds, Gap):
                checked[key] = seconds
            else:
                taken[key].append(seconds)
    return {
        key: once if isinstance(once, Gap) else min(taken[key], default=once)
        for key, once in checked.items()
    }


def paired_seconds(
    pair: Sequence[tuple[Contestant, Sample]], settings: Settings
) -> tuple[float, float] | Gap:
    """Of many short turns of one and then the other, the two times whose ratio is the median.

    Neighbouring turns meet the same noise, so this resolves a few percent.
    """
    for each, sample in pair:
        if isinstance(checked := each.check([sample]), Gap):
            return checked
    rounds = []
    for _ in range(settings.turns * PIECES_OF_A_TURN):
        first, second = (
            each.take_turn([sample], settings.turn_seconds / PIECES_OF_A_TURN)
            for each, sample in pair
        )
        if isinstance(first, Gap):
            return first
        if isinstance(second, Gap):
            return second
        rounds.append((first, second))
    return sorted(rounds, key=lambda times: times[0] / times[1])[len(rounds) // 2]


def find_unseen(reference: Reference) -> tuple[Arrays, list[Sample]] | None:
    """The first row that has new shapes just below it, and those."""
    for larger in reference.case.rows:
        unseen = []
        for inputs in reference.case.unseen_below(larger, UNSEEN_SHAPES):
            with contextlib.suppress(RefusedError):  # a model need not take every size
                unseen.append(reference.sample(inputs))
        if len(unseen) > UNSEEN_SHAPES // 2:
            return larger, unseen
    return None


def first_call(each: Contestant, larger: Arrays, unseen: Sequence[Sample]) -> FirstCall | Gap:
    """Medians over the unseen shapes, since each can be met only once."""
    pairs, start = [], each.spent
    for sample in unseen:
        times = each.meet_shape(larger, sample)
        if isinstance(times, Gap):
            return times
        pairs.append(times)
        if each.spent - start > each.limit * ROW_SHARE_OF_LIMIT:
            break
    return FirstCall(median(first for first, _ in pairs), median(a / b for a, b in pairs))


def compare(case: Case, engines: Sequence[str], settings: Settings) -> ModelResult:
    reference = Reference(case)
    samples = reference.rows()
    absent = {PYTORCH: Gap("no module")} if PYTORCH in engines and not case.network else {}
    with contextlib.ExitStack() as stack:
        field = {
            engine: stack.enter_context(contestant(engine, case, settings))
            for engine in engines
            if engine not in absent
        }

        def time_all(row: Sequence[Sample], turns: int = settings.turns) -> Figures:
            entries = {engine: (each, row) for engine, each in field.items()}
            return steady_seconds(entries, turns, settings.turn_seconds) | absent

        compiled = {engine: each.compile() for engine, each in field.items()} | absent
        result = ModelResult(
            case.name, compiled, case.most_compile_seconds, precision=case.precision
        )
        result.versions = {engine: each.version for engine, each in field.items()}
        for sample in samples:
            operations = count_operations(case, sample.inputs) if settings.in_depth else 0
            result.rows.append(Row(sample.label, operations, time_all([sample])))
        if settings.in_depth and len(samples) > 1:
            operations = sum(row.operations for row in result.rows)
            result.rows.append(Row(MIXED, operations, time_all(samples)))
        # An engine that has not run every row has not shown its peak.
        result.peak_bytes = {
            engine: seconds if isinstance(seconds, Gap) else float(field[engine].peak_bytes)
            for engine, seconds in result.rows[-1].seconds.items()
        }
        result.errors = {engine: each.errors[0] for engine, each in field.items() if each.errors}
        if settings.in_depth and (found := find_unseen(reference)):
            result.first_calls = {e: first_call(each, *found) for e, each in field.items()} | absent
        if case.sweep:
            result.sweep_label = case.sweep.label
            for size in case.sweep.sizes:
                inputs = case.resized(case.rows[0], dict.fromkeys(case.sweep.symbols, size))
                turns = min(settings.turns, SWEEP_TURNS)
                result.sweep[size] = time_all([reference.sample(inputs)], turns)
    return result
