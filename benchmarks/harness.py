"""What the benchmarks share: starting the training command, watching it, and reporting."""

import contextlib
import importlib.util
import json
import multiprocessing
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from flappy_core.storage.run_folder import RunFolder

RESULTS = Path(__file__).parent / "results"
LAUNCH = [sys.executable, "-m", "distributed.launch"]
HAS_PLE = importlib.util.find_spec("ple") is not None


def seeds(text):
    """`101-105` or `1,4,9`."""
    first, dash, last = text.partition("-")
    return list(range(int(first), int(last) + 1)) if dash else [int(part) for part in text.split(",")]


def start(*flags):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*LAUNCH, *map(str, flags)], **pipes)


def summary_of(run):
    path = Path(run) / "summary.json"
    return json.loads(path.read_text()) if path.exists() else {}


def family(process):
    with contextlib.suppress(psutil.Error):
        return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return []


def megabytes(process):
    """Proportional set size of a process and all its descendants."""
    total = 0
    for member in family(process):
        with contextlib.suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e6


def train(run, *flags, watch=None, every=3.0):
    """Run the command to its end, calling `watch(process)` now and then. Gives its summary, with `command_seconds`."""
    began = time.monotonic()
    process = start("--run-dir", run, *flags)
    while True:
        try:
            output, _ = process.communicate(timeout=every if watch else None)
            break
        except subprocess.TimeoutExpired:
            watch(process)
    if process.returncode:
        raise RuntimeError(f"the run ended with status {process.returncode}:\n{output}")
    return summary_of(run) | {"command_seconds": time.monotonic() - began}


def seconds_to_solution(run):
    """From the first step until the policy that solved the game existed. Like a peer's, it leaves out judging."""
    summary, evaluations = (
        summary_of(run),
        [row for row in RunFolder(run).read_metrics() if row["kind"] == "evaluation"],
    )
    if summary["outcome"] != "solved":
        return summary["training_seconds"]
    in_the_way = (
        evaluations if summary["dashboard"] is None else evaluations[-1:]
    )  # on Ray, training goes on beside the others
    return evaluations[-1]["training_seconds"] - sum(row["evaluation_seconds"] for row in in_the_way)


def train_once(*flags):
    """`train` in a folder that is thrown away. `seconds` are those to the solution."""
    with tempfile.TemporaryDirectory() as scratch:
        summary = train(run := Path(scratch) / "run", *flags)
        return summary | {"seconds": seconds_to_solution(run), "score": summary["best_score"]}


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_peer(function, *arguments):
    """A peer's result, with `command_seconds`: its imports, its set-up and its training, but none of its judging."""
    began = time.monotonic()
    result = in_fresh_process(function, *arguments)
    return result | {"command_seconds": result["first_step_at"] - began + result["seconds"]}


def side_by_side(actions, repeats):
    """The median seconds of each, timed in turns so that the machine's drift falls on all alike."""
    times = {name: [] for name in actions}
    for _ in range(1 + repeats):
        for name, action in actions.items():
            began = time.perf_counter()
            action()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def seconds_of(action, repeats=5):
    """The median of timed calls, after one untimed call."""
    return side_by_side({"only": action}, repeats)["only"]


def spread(values, form=",.1f"):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def save(name, results):
    RESULTS.mkdir(exist_ok=True)
    machine = {"cores": len(os.sched_getaffinity(0)), "platform": platform.platform(), "command": sys.argv}
    (path := RESULTS / f"{name}.json").write_text(json.dumps({"machine": machine, "results": results}, indent=1))
    return path
