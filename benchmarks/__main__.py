"""Times Opsmith's public calls beside the fastest of its peers, and prints Markdown tables, worst first."""

import argparse
import math
import os
import re
import signal
import sys
import time
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path

from . import gallery
from .case import Case
from .cases import chosen_cases
from .libraries import LIBRARIES, OURS
from .machine import describe_machine, measure_limits
from .measure import Bench, batches
from .publish import publish
from .report import report
from .results import Run
from .survey import survey_cases
from .targets import targets
from .worker import MALLOC_SETTINGS, PEER_SETTINGS, Worker


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument_group("which cases").add_argument
    add(
        "families",
        nargs="*",
        default=["*"],
        help="names or wildcards, such as pool or '*_grad' (default: all)",
    )
    add(
        "-k",
        dest="pattern",
        type=re.compile,
        default="",
        help="a regular expression to find in a case's name",
    )
    add("--extended", action="store_true", help="every layer in every setting, and more dtypes and shapes")
    add("--seed", type=int, default=0, help="picks the cases of the survey and the gallery")
    add = parser.add_argument_group("what to do instead of timing them").add_argument
    add("--list", action="store_true", help="print the cases")
    add("--warm-up-only", action="store_true", help="check results and fill the compilers' disk caches")
    add("--targets", action="store_true", help="measure only first calls and scratch memory")
    add("--report", type=Path, metavar="JSON", help="print a saved run")
    add("--publish", type=Path, metavar="JSON", help="write a saved run's tables and chart into docs/")
    add = parser.add_argument_group("how to time them").add_argument
    add("--libraries", nargs="+", choices=LIBRARIES, help="default: all")
    add("--against", type=Path, metavar="JSON", help="for tuning: time only Opsmith, against saved figures")
    add("--rounds", type=int, default=2, help="turns that each library gets (default: 2)")
    add("--seconds", type=float, default=0.02, help="the length of a turn (default: 0.02)")
    add("--default-malloc", action="store_true", help="let fresh outputs fault their pages in, as for users")
    add = parser.add_argument_group("results").add_argument
    add("--save", type=Path, metavar="JSON", help="add the results to this file")
    add("--resume", action="store_true", help="skip the cases that --save's file has")
    add("--stop-after", type=float, default=math.inf, metavar="SECONDS", help="start no case later than this")
    add("--worst", type=int, metavar="COUNT", help="list only this many cases")
    options = parser.parse_args()
    for path in filter(None, (options.against, options.report, options.publish)):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    options.libraries = options.libraries or ([OURS] if options.against else list(LIBRARIES))
    return options


def select(options: argparse.Namespace) -> list[Case]:
    survey = survey_cases(options.seed, passes=8 if options.extended else 2)
    cases = [*gallery.gallery_cases(options.seed), *survey, *chosen_cases(options.extended)]
    chosen = [
        case
        for case in cases
        if options.pattern.search(case.name) and any(fnmatch(case.family, name) for name in options.families)
    ]
    if not chosen:
        sys.exit(
            f"No case matches. The families are: {' '.join(dict.fromkeys(case.family for case in cases))}"
        )
    return chosen


def run_cases(cases: list[Case], options: argparse.Namespace) -> Run:
    deadline = time.monotonic() + options.stop_after
    saved = Run.read(options.against) if options.against else Run()
    kept = Run.read(options.save) if options.save and options.save.exists() else Run()
    rounds = 0 if options.warm_up_only else options.rounds
    run = Run(describe_machine(), kept.limits or saved.limits, side_by_side=not options.against)

    def save() -> None:
        if options.save:
            side_by_side = kept.side_by_side and run.side_by_side
            results, tables = kept.results | run.results, kept.tables | run.tables
            Run(run.machine, run.limits, results, side_by_side, tables).save(options.save)

    if rounds and not run.limits:
        with closing(Worker()) as worker:
            run.limits = worker.ask(measure_limits)
    cases = [case for case in cases if not (options.resume and case.name in kept.results)]
    if OURS in options.libraries and (users_ops := [case.op for case in cases if case.is_gallery]):
        gallery.generate(users_ops)
    is_whole = options.families == ["*"] and not options.pattern.pattern and OURS in options.libraries
    if rounds and is_whole and not (options.resume and kept.tables):
        run.tables = targets()
    with closing(Bench(options.libraries)) as bench:
        for batch in batches(cases):
            if time.monotonic() > deadline:
                print(f"Out of time, with {len(cases) - len(run.results)} cases left.", file=sys.stderr)
                break
            if sys.stderr.isatty():
                print(f"\r\x1b[K{len(run.results)}/{len(cases)} {batch[0].name}", end="\r", file=sys.stderr)
            run.results |= bench.measure(batch, rounds, options.seconds, saved.results)
            save()
    return run


def main() -> None:
    options = parse_options()
    cases = select(options)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # or frozen workers would remain
    os.environ.update(PEER_SETTINGS | MALLOC_SETTINGS | dict(os.environ))
    if options.default_malloc:
        for name in MALLOC_SETTINGS:
            del os.environ[name]
    if options.list:
        print("\n".join(f"{case.family}: {case.name}" for case in cases))
    elif options.targets:
        print("\n\n".join(targets().values()))
    elif options.publish:
        publish(Run.read(options.publish), Path(__file__).parents[1] / "docs")
    elif options.report:
        run = Run.read(options.report)
        run.results = {case.name: run.results[case.name] for case in cases if case.name in run.results}
        print(report(run, options.worst))
    else:
        run = run_cases(cases, options)
        print(report(run, 0 if options.warm_up_only else options.worst))
        sys.exit(any(OURS in result.failures for result in run.results.values()))


if __name__ == "__main__":
    main()
