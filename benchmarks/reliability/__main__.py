"""Fits random data sets with no starts, judges each fit, and lists the misses: `python -m benchmarks.reliability`."""

import argparse
import math
import sys
import time
import warnings
from collections import Counter, defaultdict
from fnmatch import fnmatch

from .fitters import PEERS, by_likelier
from .judge import NO_ANSWER, Answer, Judge
from .problem import Case, Problem
from .problems import sets

FITS = 2000
STATUSES = ("ok", "boundary", "unidentified", "diverged", "unbounded", *NO_ANSWER)


def answers_for(case: Case, peers: bool) -> dict[str, Answer]:
    answers = {"likelier": by_likelier(case), "another seed": by_likelier(case, seed=1)}
    return answers | {name: fit(case) for name, fit in PEERS.items() if peers}


def run(problems: list[Problem], seeds: range, peers: bool) -> dict[str, Counter[str]]:
    """Each fitter's counts. likelier's misses are printed as they come."""
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for case in (problem.case(seed) for problem in problems for seed in seeds):
        answers = answers_for(case, peers)
        judge = Judge(case, answers)
        for who in ("likelier", *(PEERS if peers else ())):
            answer, miss = answers[who], judge.miss(who)
            tallies[who].update(["fits", answer.status])
            if miss:
                tallies[who].update(["wrong ok" if answer.status == "ok" else "wrong other", f"by {miss.kind}"])
            elif answer.status not in NO_ANSWER:
                tallies[who]["right"] += 1
            if who == "likelier" and (miss or answer.status in NO_ANSWER):
                cause = f"{miss.kind}: {miss.detail}" if miss else answer.message
                print(f"{case.problem.name + ':' + str(case.seed):26} {answer.status:12} {cause}".rstrip(), flush=True)
    return tallies


def report(title: str, tallies: dict[str, Counter[str]]) -> None:
    print(f"\n{title:24}" + "".join(f"{who:>16}" for who in tallies))
    kinds = sorted({key for tally in tallies.values() for key in tally if key.startswith("by ")})
    for row in ("fits", *STATUSES, "right", "wrong ok", "wrong other", *kinds):
        cells = (f"{tally[row]:8} {tally[row] / tally['fits']:7.2%}" for tally in tallies.values())
        print(f"{'  ' * (row in kinds) + row:24}" + "".join(cells))


def show(case: Case, peers: bool) -> None:
    """Prints a script that repeats the fit, with every answer and its judgement as comments."""
    print(f"import likelier as lk\n\nmodel = {case.problem.text!r}\ndata = {{")
    for name, column in case.data.items():
        print(f"    {name!r}: {[int(value) if value.is_integer() else value for value in column.tolist()]},")
    print("}\nprint(lk.fit(model, data))\n")
    print(f"# truth: {case.value(case.truth):.4f} at {case.named(case.truth.tolist())}")
    judge = Judge(case, answers_for(case, peers))
    for who, answer in judge.answers.items():
        print(f"# {who}: {answer.status}, {answer.loglik:.4f} at {case.named(answer.point.tolist())} {answer.message}")
        if miss := judge.miss(who):
            print(f"#     wrong, {miss.kind}: {miss.detail}")
            if miss.witness is not None:
                print(f"#     see {case.named(miss.witness.tolist())}")


def main() -> int:
    known = sets()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reliability", description=__doc__)
    parser.add_argument("problems", nargs="*", help="names or patterns, such as 'oral*'; by default all")
    parser.add_argument("--set", action="append", choices=known, help="only this set; may be repeated")
    parser.add_argument("-n", "--data-sets", type=int, help=f"for each problem; by default {FITS} fits in a whole set")
    parser.add_argument("--first", type=int, default=0, help="the first data seed")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="skip SciPy and iminuit")
    parser.add_argument("--show", metavar="PROBLEM:SEED", help="print one case as a script, with its judgement")
    parser.add_argument("--list", action="store_true", help="print the problems and their models")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    by_name = {problem.name: problem for problems in known.values() for problem in problems}
    if options.show:
        name, _, seed = options.show.partition(":")
        if name not in by_name or not seed.isdigit():
            parser.error(f"{options.show!r} is not a problem and a seed, such as hill:3. See --list.")
        show(by_name[name].case(int(seed)), options.peers)
        return 0
    for pattern in options.problems:
        if not any(fnmatch(name, pattern) for name in by_name):
            parser.error(f"no problem matches {pattern!r}. See --list.")

    broken = False
    for title in options.set or known:
        chosen = [p for p in known[title] if any(fnmatch(p.name, pattern) for pattern in options.problems or ["*"])]
        if options.list:
            print(*(f"{title:12} {p.name:22} {' '.join(p.text.split())}" for p in chosen), sep="\n")
        elif chosen:
            count, began = options.data_sets or math.ceil(FITS / len(known[title])), time.process_time()
            tallies = run(chosen, range(options.first, options.first + count), options.peers)
            report(title, tallies)
            print(f"{len(chosen)} models, {time.process_time() - began:.0f} s of processor time\n")
            ours = tallies["likelier"]
            broken |= ours["wrong ok"] > 0 or ours["failed"] + ours["refused"] >= 0.005 * ours["fits"]
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
