"""A 1 GB CSV file: the time to read it beside pandas, and the memory of `likelier fit`. Each run is a new process."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import verdict

MODEL = "hit ~ bernoulli(logistic(a[cond] + b*x))"
CALLS = {
    "pandas.read_csv": "pd.read_csv(path)['hit'].sum()",
    "lk.read": "lk.read(path)['hit'].sum()",
    "likelier fit": f"command('fit', path, '-m', {MODEL!r})",
}
# The peak that Linux reports includes the parent's, which stays far smaller.
SCRIPT = """
import contextlib, io, re, resource, sys, time
import pandas as pd
import likelier as lk

def command(*arguments):
    from likelier.cli import main

    sys.argv[1:] = arguments
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main()
    return re.search(r"^ *b +(\\S+)", printed.getvalue(), re.MULTILINE)[1]

path = sys.argv[1]
began, began_cpu = time.perf_counter(), time.process_time()
result = {call}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - began, time.process_time() - began_cpu, peak, result)
"""
SLOPE = 0.8


def write(path: Path, size: float) -> None:
    """Two whole numbers, two decimals and a label in each row. The same rows repeat, since writing is slow."""
    random, count = np.random.default_rng(0), 250_000
    x = random.normal(size=count).round(9)
    trials = {
        "subject": random.integers(1, 500, count),
        "hit": random.binomial(1, 1 / (1 + np.exp(-SLOPE * x))),
        "x": x,
        "rt": random.lognormal(size=count).round(9),
        "cond": random.choice(["easy", "medium", "hard"], count),
    }
    header, _, rows = pd.DataFrame(trials).to_csv(index=False, lineterminator="\n").encode().partition(b"\n")
    with path.open("wb") as file:
        file.write(header + b"\n")
        while file.tell() < size:
            file.write(rows)


def measure(name: str, path: Path) -> list[float]:
    """Seconds by the clock and of the processors, peak bytes and the call's result."""
    command = [sys.executable, "-c", SCRIPT.format(call=CALLS[name]), str(path)]
    return list(map(float, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()))


def run(size: float = 1e9, repeats: int = 3) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "trials.csv", size)
        size = path.stat().st_size
        runs: dict[str, list[list[float]]] = {name: [] for name in CALLS}
        for name in ["pandas.read_csv", "lk.read"] * repeats + ["likelier fit"]:
            runs[name].append(measure(name, path))
    print(f"\nA CSV file of {size / 1e9:.2f} GB")
    seconds, work, peaks, results = {}, {}, {}, {}
    for name, measured in runs.items():
        times, cpu, memory, values = zip(*measured, strict=True)
        seconds[name], work[name] = statistics.median(times), statistics.median(cpu)
        peaks[name], results[name] = max(memory), values[0]
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(f"  {name:18} {seconds[name]:6.2f} s {spread} {work[name]:6.2f} s of CPU {peaks[name] / 1e9:6.2f} GB")
    is_right = results["lk.read"] == results["pandas.read_csv"] and abs(results["likelier fit"] - SLOPE) < 0.03
    verdict("the same sum as pandas, and the slope that made the data", is_right, "both")
    time, memory = seconds["lk.read"] / seconds["pandas.read_csv"], peaks["likelier fit"] / size
    verdict(f"reading takes {time:.2f} times pandas' time", time <= 3, "at most 3")
    verdict(f"the whole command takes {memory:.2f} times the file's size", memory < 4, "under 4")
