"""Test and time the gpu transformer on a device, within eight minutes and without a network.

The most valuable checks come first, and each line goes to the report as it appears. So a run that
is cut short still says what it found. It needs the extras `dev` and `gpu`, and a PyTorch for CUDA.
"""

import argparse
import contextlib
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
PYTEST = "-m", "pytest", "-q", "-n", "auto", "--tb=short", "--transformer", "gpu"
DEVICE = """import axgraph.transformers as t
print(t.allocate_transformer("gpu").computation(None).explain())"""
OWN_TESTS = [
    f"tests/gpu/test_gpu_{x}.py" for x in ("on_a_device", "loops", "scatters", "transformer")
]

STAGES = [  # a title, the most of the time that it may take, and Python's arguments
    ("the device", 0.1, ["-c", DEVICE]),
    ("graphs, loops and scatters", 0.2, [*PYTEST, *OWN_TESTS]),
    ("kernels", 0.2, [*PYTEST, "tests/gpu/test_gpu_kernels.py"]),
    ("the hardest blocks", 0.3, ["benchmarks/gpu.py", "chain", "resblock", "lstm", "attention"]),
    ("the other blocks", 0.25, ["benchmarks/gpu.py", "linear", "mlp", "wide", "lenet"]),
    (
        "the tests of all transformers",
        1,
        [*PYTEST, "-k", "gpu and not flexgpu", "--ignore=tests/gpu"],
    ),
]


def run(arguments, seconds, write):
    """What came of it."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen([sys.executable, "-u", *arguments], cwd=ROOT, **output) as process:
        is_late = threading.Event()

        def stop():
            is_late.set()
            for each in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()

        timer = threading.Timer(seconds, stop)
        timer.start()
        try:
            for line in process.stdout:
                write(line.rstrip())
        finally:
            timer.cancel()
        return "ran out of time" if is_late.is_set() else "failed" if process.wait() else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", nargs="?", type=Path, default="gpu_report.txt")
    parser.add_argument("--seconds", type=float, default=460, help="for all of it")
    args = parser.parse_args()
    end, outcomes = time.monotonic() + args.seconds, {}
    with args.report.open("w", encoding="utf-8") as report:

        def write(line):
            for file in report, sys.stdout:
                print(line, file=file, flush=True)

        for title, share, arguments in STAGES:
            seconds = min(share * args.seconds, end - time.monotonic())
            if seconds <= 0 or outcomes.get("the device", "passed") != "passed":
                outcomes[title] = "was not run"
                continue
            write(f"== {title}")
            outcomes[title] = run(arguments, seconds, write)
        write("\n".join(["== summary", *(f"{title}: {x}" for title, x in outcomes.items())]))
    return int("failed" in outcomes.values() or outcomes["the device"] != "passed")


if __name__ == "__main__":
    sys.exit(main())
