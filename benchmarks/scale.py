"""Runs on Ray with 1 to 32 actors, 1 to 8 shards and a replay of up to 20 million, and what each role's work costs."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.harness import family, megabytes, save, start, summary_of
from distributed.control.flow import Sizes
from distributed.options.resolve import resolve

CASES = [
    *({"actors": count} for count in (1, 2, 4, 8, 16, 32)),
    *({"shards": count} for count in (1, 4, 8)),
    *({"replay.capacity": size, "replay.warmup": size} for size in (100_000, 20_000_000)),
]


def next_summary(run, process, ready=lambda summary: True):
    """The first one that is written after now and is `ready`, so that its counts are of this moment."""
    before = summary_of(run)
    while (summary := summary_of(run)) == before or not ready(summary):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)
    return summary


def cpu_seconds(process, summary):
    kinds = {worker["pid"]: name.partition("-")[0] for name, worker in summary["workers"].items()}
    kinds[process.pid], seconds = "driver", Counter()
    for member in family(process):
        if member.status() != psutil.STATUS_ZOMBIE:
            seconds[kinds.get(member.pid, "ray")] += sum(member.cpu_times()[:2])
    return seconds


def measure(run, case, seconds):
    """After every role has started, and with no checkpoint under way."""
    settings = resolve({"actors": 8} | case)
    flags = [f"--{name}={value}" for name, value in case.items()]
    process = start("--run-dir", run, "--seed", 101, "--until", "budget", "--checkpoint.seconds", 600, *flags)
    try:
        roles = settings.actors + settings.shards + 2
        first = next_summary(run, process, lambda summary: summary["updates"] and len(summary["workers"]) == roles)
        before = cpu_seconds(process, first)
        time.sleep(seconds)
        last = next_summary(run, process)
        spent, memory = cpu_seconds(process, last) - before, megabytes(process)
    finally:
        process.terminate()
        process.communicate()
    updates, sizes = last["updates"] - first["updates"], Sizes.fit(settings)
    return {
        "seconds until all train": first["wall_seconds"],
        "trained a second": updates * settings.learner.batch_size / (last["wall_seconds"] - first["wall_seconds"]),
        "MB": memory,
    } | {f"CPU ms a round, {kind}": 1000 * spent[kind] * sizes.round / updates for kind in sorted(before)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--repeats", type=int, default=1)
    options, results = parser.parse_args(), []
    for case in CASES * options.repeats:
        with tempfile.TemporaryDirectory() as scratch:
            result = measure(Path(scratch) / "run", case, options.seconds)
        print(case, "; ".join(f"{name} {value:,.1f}" for name, value in result.items()), flush=True)
        results.append({"settings": case} | result)
    save("scale", results)


if __name__ == "__main__":
    main()
