"""What the benchmarks share. Each is one command, such as `python tests/bench/latency.py`."""

import contextlib
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import lab as labs


@contextlib.contextmanager
def scratch_lab(**options):
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as top:
        yield labs.Lab(top, **options)


@contextlib.contextmanager
def busy_cores():
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]


def side_by_side(actions, rounds):
    """The median milliseconds of each named action. They take turns, so that noise hits all alike."""
    samples = {name: [] for name in actions}
    for _ in range(rounds + 1):
        for name, action in actions.items():
            started = time.perf_counter()
            action()
            samples[name].append((time.perf_counter() - started) * 1000)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def print_table(header, rows):
    git = ".".join(map(str, labs.GIT_VERSION))
    print(f"\ngit {git}, Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
