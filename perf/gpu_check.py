"""Check a GPU, and leave one report: python -m perf.gpu_check

Each step is a process of its own, with its own share of the time, so that a crash or a hang costs
that step alone. The report is rewritten after each.
"""

import argparse
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECONDS = 465


def steps(options):
    """Each step's title, its command, and the seconds that it may take; the most telling first."""
    python = [sys.executable, "-m"]
    step = [*python, "perf.gpu_steps"]
    tests = [*python, "pytest", "-q", "--tb=short", "-m", "gpu", "tests", "-k", options.tests]
    if importlib.util.find_spec("xdist") and os.cpu_count() >= 8:
        tests += ["-n", "6"]
    yield "Device", [*step, "device"], 45
    yield "Wilson propagator", [*step, "wilson", "--dims", options.dims], 75
    yield "Rates", [*step, "rates", "--dims", options.rates_dims, *shlex.split(options.rates)], 75
    yield "Light clover propagator", [*step, "clover", "--dims", options.dims], 120
    yield "Tests", tests, 240
    if options.sanitizer and shutil.which("compute-sanitizer"):
        small = [*step, "--dims", "8,8,8,16", "--once", "clover"]
        yield "compute-sanitizer", ["compute-sanitizer", "--error-exitcode", "1", *small], 90


def run(command, seconds):
    """The verdict, and all that the command printed."""
    environment = os.environ | {"PYDSLASH_NEED_GPU": "1", "PYTHONUNBUFFERED": "1", "COLUMNS": "100"}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True
        )
        try:
            status = process.wait(seconds)
            verdict = f"FAILED with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return verdict, log.read().strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--dims", default="16,16,16,32", help="of the propagators")
    parser.add_argument("--rates-dims", default="32,32,32,32")
    parser.add_argument("--rates", default="", help="--precision, --sources and --seconds")
    parser.add_argument("--tests", default="", help="as pytest's -k")
    parser.add_argument("--no-sanitizer", dest="sanitizer", action="store_false")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for all steps")
    options = parser.parse_args()
    end, summary, details, passed = time.monotonic() + options.seconds, [], [], True
    for title, command, seconds in steps(options):
        began = time.monotonic()
        verdict, text = run(command, max(min(seconds, end - began), 0))
        passed &= verdict == "passed"
        summary.append(f"- {title}: {verdict}, after {time.monotonic() - began:.0f} s")
        details += ["", f"## {title}", "", "```", text, "```"]
        options.report.write_text("\n".join(["# pydslash on a GPU", "", *summary, *details, ""]))
        print(summary[-1], flush=True)
    print(f"The report is in {options.report}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
