"""Watch a long run's memory and folder, and how long its checkpoints take. Other flags go to the command."""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import megabytes, save, spread, summary_of, train
from flappy_core.storage.run_folder import RunFolder


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=1200)
    options, flags = parser.parse_known_args()
    memory, disk = [], []

    def watch(process):
        summary = summary_of(run)
        if summary.get("outcome") == "running" and summary["replay_size"] == summary["replay_capacity"]:
            memory.append(megabytes(process))
            with contextlib.suppress(OSError):
                files = [
                    p for p in run.rglob("*") if p.is_file() and "metrics" not in p.name and "events" not in p.name
                ]
                disk.append(sum(path.stat().st_size for path in files) / 1e6)

    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        train(run, "--until", "budget", "--max-seconds", options.seconds, *flags, watch=watch, every=5)
        rows = [row for row in RunFolder(run).read_metrics() if row["kind"] == "checkpoint"]
    saves = [row["checkpoint_seconds"] for row in rows if row["replay_size"] == rows[-1]["replay_size"]]
    tenth = max(len(memory) // 10, 1)
    first, last = statistics.median(memory[:tenth]), statistics.median(memory[-tenth:])
    print(f"MB of memory with a full replay: {spread(memory, ',.0f')}")
    print(f"first tenth {first:,.0f}, last tenth {last:,.0f}: {last / first - 1:+.1%}")
    print(f"MB in the run folder, metrics aside: {spread(disk, ',.0f')}")
    print(f"seconds for a checkpoint: {spread(saves, '.2f')}")
    save("soak", {"memory": memory, "disk": disk, "checkpoint_seconds": saves})


if __name__ == "__main__":
    main()
