"""Times one symbolic executable per model beside ONNX Runtime, OpenVINO, PyTorch and Apache TVM.

Prints Markdown. Exits with 1 if a result of Supple's is wrong or a target is missed. Run it on an
otherwise idle machine.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import cases
from harness import machine
import shapes_cost
from harness.engines import ENGINES
from harness.measure import JUDGED_LIMIT_FACTOR, Settings, compare
from harness.reference import RefusedError
from reporting.report import Report
from harness.results import ModelResult, missed_targets
from seeded.suite import SUITE
from reporting.tables import verdict

BUILD = Path(__file__).resolve().parent.parent / "build"


def engine_list(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in ENGINES:
            raise argparse.ArgumentTypeError(f'"{name}" is not one of {", ".join(ENGINES)}')
    return [engine for engine in ENGINES if engine in names]


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    models, mode = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    models.add_argument("--only", choices=list(SUITE), action="append", help="may be repeated")
    models.add_argument(
        "folders",
        type=Path,
        nargs="*",
        default=[],
        help="other models: each has model.onnx, and sub-folders with input_0.npy and so on",
    )
    mode.add_argument(
        "--engines", type=engine_list, default=list(ENGINES), help=f"some of {','.join(ENGINES)}"
    )
    mode.add_argument("--shapes-cost", action="store_true", help=shapes_cost.__doc__)
    add("--threads", type=int, default=2)
    add("--turns", type=int, default=7, help="how many each engine takes at each row")
    add("--turn-seconds", type=float, default=0.08)
    add(
        "--limit",
        type=float,
        default=60,
        help="the seconds that an engine has to compile and run one model; "
        f"Supple and ONNX Runtime get {JUDGED_LIMIT_FACTOR} times as many",
    )
    add("--supple", type=Path, default=BUILD / "bin/supple", help="the command to compile with")
    add("--output", type=Path, default=BUILD / "bench", help="for exports, tables and the chart")
    options = parser.parse_args(arguments)
    for name in "threads", "turns", "turn_seconds", "limit":
        if not getattr(options, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    return options


def with_progress(chosen: Sequence[cases.Case]) -> Iterator[cases.Case]:
    for number, case in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {case.name} ...", end="", file=sys.stderr, flush=True)
        start = time.perf_counter()
        yield case
        print(f" {time.perf_counter() - start:.0f} s", file=sys.stderr)


def draw_chart(results: Sequence[ModelResult], path: Path) -> list[str]:
    swept = [result for result in results if result.sweep]
    if not swept:
        return []
    try:
        from reporting import chart
    except ImportError as error:
        return [f"There is no chart: {error}."]
    chart.draw(swept, path)
    return [f"![Latency against size]({path.name})"]


def compare_engines(
    chosen: Sequence[cases.Case], engines: Sequence[str], settings: Settings, chart: Path
) -> tuple[list[str], list[str]]:
    """The report's sections, and the targets missed."""
    peak = machine.peak_operations_per_second(settings.threads)
    results = [compare(case, engines, settings) for case in with_progress(chosen)]
    # Once more, in case the machine was busy the first time.
    peak = max(peak, machine.peak_operations_per_second(settings.threads))
    report = Report(results, engines, peak)
    method = (
        f"Against {report.versions() or 'no other engine'}. An engine has {settings.limit:g} s for "
        "a model; a slow one takes fewer turns, down to a single call."
    )
    sections = [method, *draw_chart(results, chart), *report.sections()]
    return sections, missed_targets(results, settings.threads)


def compare_shapes(chosen: Sequence[cases.Case], settings: Settings) -> tuple[list[str], list[str]]:
    costs, missed = [], []
    for case in with_progress(chosen):
        try:
            costs.append(shapes_cost.measure_cost(case, settings))
            missed += costs[-1].missed_targets()
        except shapes_cost.UnmeasuredError as error:
            missed.append(str(error))
    return shapes_cost.sections(costs), missed


def main() -> int:
    options = parse(sys.argv[1:])
    threads, output = options.threads, options.output
    command = options.supple.resolve()
    settings = Settings(command, threads, options.turns, options.turn_seconds, options.limit)
    output.mkdir(parents=True, exist_ok=True)
    chosen = [cases.from_folder(folder) for folder in options.folders] or [
        cases.from_suite(name, output / "models") for name in options.only or SUITE
    ]
    try:
        if options.shapes_cost:
            path = output / f"shapes-cost-{threads}.md"
            sections, missed = compare_shapes(chosen, settings)
        else:
            path, chart = output / f"engines-{threads}.md", output / f"latency-{threads}.svg"
            sections, missed = compare_engines(chosen, options.engines, settings, chart)
    except RefusedError as error:
        sys.exit(f"\n{error}")
    method = (
        f"{machine.processor_name()}, {threads} thread{'s' * (threads > 1)}, float32. A time is "
        f"the median call of the quietest of {options.turns} turns of {options.turn_seconds:g} s."
    )
    text = "\n\n".join([method, *sections, "## Targets", verdict(missed)])
    path.write_text(text + "\n")
    print(text)
    print(f"written to {path}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
