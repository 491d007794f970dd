"""Times one symbolic executable per model beside other engines, by default on pretrained models.

Prints Markdown. Exits with 1 if a model can't be prepared, if a result of Supple's is wrong, or if
models other than the pretrained ones miss a speed target. Run it on an otherwise idle machine.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import shapes_cost
from harness import cases, machine
from harness.engines import BASELINE, ENGINES, OPENVINO, SUPPLE
from harness.measure import JUDGED_LIMIT_FACTOR, Settings, compare
from harness.reference import RefusedError
from harness.results import ModelResult, faults, missed_targets
from pretrained import cache
from pretrained.catalog import CATALOG
from reporting.report import Report
from reporting.tables import verdict
from seeded import export
from seeded.suite import SUITE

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
    add("--seeded", action="store_true", help="time the small models with seeded weights instead")
    models.add_argument(
        "--only",
        action="append",
        metavar="MODEL",
        help=f"may be repeated: {', '.join(CATALOG)}; with --seeded: {', '.join(SUITE)}",
    )
    models.add_argument(
        "folders",
        type=Path,
        nargs="*",
        default=[],
        help="other models: each has model.onnx, and sub-folders with input_0.npy and so on",
    )
    mode.add_argument(
        "--engines",
        type=engine_list,
        help=f"some of {','.join(ENGINES)}; by default, those installed that suit the models",
    )
    mode.add_argument("--shapes-cost", action="store_true", help=shapes_cost.__doc__)
    mode.add_argument("--prepare", action="store_true", help="get the models ready, and stop")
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
    if options.seeded and options.folders:
        parser.error("--seeded can't be combined with folders")
    options.pretrained = not (options.seeded or options.shapes_cost or options.folders)
    suite = list(CATALOG if options.pretrained else SUITE)
    for name in options.only or []:
        if name not in suite:
            hint = " (it needs --seeded)" if name in SUITE else ""
            parser.error(f'"{name}" is not one of {", ".join(suite)}{hint}')
    options.only = options.only or suite
    options.engines = options.engines or default_engines(options.pretrained)
    return options


def default_engines(pretrained: bool) -> list[str]:
    # PyTorch needs a module, and untuned TVM would take hours on the pretrained models.
    suitable = [SUPPLE, BASELINE, OPENVINO] if pretrained else ENGINES
    return [each for each in suitable if each in (SUPPLE, BASELINE) or ENGINES[each].is_installed()]


def load_cases(options: argparse.Namespace) -> tuple[list[cases.Case], list[str]]:
    """Also says which could not be prepared, and why."""
    if options.folders:
        return [cases.from_folder(folder) for folder in options.folders], []
    if options.pretrained:
        return cache.load_all(options.only)
    return [export.load(name, options.output / "models") for name in options.only], []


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
    peak = machine.peak_operations_per_second(settings.threads) if settings.in_depth else None
    results = [compare(case, engines, settings) for case in with_progress(chosen)]
    if peak:  # once more, in case the machine was busy the first time
        peak = max(peak, machine.peak_operations_per_second(settings.threads))
    report = Report(results, engines, peak)
    method = (
        f"Against {report.versions() or 'no other engine'}. An engine has {settings.limit:g} s for "
        "a model; a slow one takes fewer turns, down to a single call."
    )
    sections = [method, *draw_chart(results, chart), *report.sections()]
    missed = missed_targets(results, settings.threads) if settings.in_depth else faults(results)
    return sections, missed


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
    turns = options.turns, options.turn_seconds
    settings = Settings(command, threads, *turns, options.limit, in_depth=not options.pretrained)
    output.mkdir(parents=True, exist_ok=True)
    chosen, unprepared = load_cases(options)
    if options.prepare:
        return 1 if unprepared else 0
    try:
        if options.shapes_cost:
            path = output / f"shapes-cost-{threads}.md"
            sections, missed = compare_shapes(chosen, settings)
        else:
            path = output / f"{'pretrained' if options.pretrained else 'engines'}-{threads}.md"
            chart = output / f"latency-{threads}.svg"
            sections, missed = compare_engines(chosen, options.engines, settings, chart)
    except RefusedError as error:
        sys.exit(f"\n{error}")
    method = (
        f"{machine.processor_name()}, {threads} thread{'s' * (threads > 1)}. A time is "
        f"the median call of the quietest of {options.turns} turns of {options.turn_seconds:g} s."
    )
    missed = unprepared + missed
    text = "\n\n".join([method, *sections, "## Targets", verdict(missed)])
    path.write_text(text + "\n")
    print(text)
    print(f"written to {path}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
