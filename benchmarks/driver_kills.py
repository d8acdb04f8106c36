"""Kill the driver with SIGKILL at random moments, a third of them during a checkpoint, and resume each time."""

import argparse
import contextlib
import random
import re
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import family, save, start, summary_of
from flappy_core.storage.checkpoints import newest_checkpoint, numbered
from flappy_core.storage.run_folder import RunFolder

INTERVAL = 3.0


def kill_once(run, rng, flags, in_checkpoint):
    """Starts or resumes the run, and says what the kill left."""
    folder = RunFolder(run)
    resuming = bool(numbered(folder.checkpoints))
    saved = newest_checkpoint(folder.checkpoints, print).state["pipeline"]["counts"]["updates"] if resuming else 0
    process = start("--resume", run) if resuming else start("--run-dir", run, *flags)
    opening = process.stdout.readline()
    assert not resuming or int(re.search(r"from update ([\d,]+)", opening)[1].replace(",", "")) == saved
    if in_checkpoint or rng.random() < 0.75:
        while summary_of(run).get("updates", 0) <= saved or "updates" not in process.stdout.readline():
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(rng.uniform(0, INTERVAL))
        while in_checkpoint and not any((folder.checkpoints / ".partial").glob("*")):
            time.sleep(0.001)
    else:
        time.sleep(rng.uniform(0, 10))  # mostly while Ray starts, or while the replay is restored
    members = family(process)
    process.kill()
    process.wait()
    for member in members:  # Ray's agents would stay for another minute
        with contextlib.suppress(psutil.Error):
            member.kill()

    result = {"during_checkpoint": (folder.checkpoints / ".partial").exists(), "lost_seconds": None}
    if numbered(folder.checkpoints):
        kept = newest_checkpoint(folder.checkpoints, print).state["clock"]["training_seconds"]
        reached = [row["training_seconds"] for row in folder.read_metrics()]
        assert reached == sorted(reached)
        return result | {"lost_seconds": reached[-1] - kept}
    refusal = start("--resume", run)
    assert "nothing to resume" in refusal.communicate()[0] and refusal.returncode == 2
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=30)
    options, flags = parser.parse_known_args()
    flags += ["--until", "budget", "--max-seconds", 3600, "--checkpoint.seconds", INTERVAL, "--metrics-seconds", 0.1]
    rng, results, run = random.Random(0), [], None
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(options.kills):
            run = run or Path(scratch) / str(number)
            results.append(kill_once(run, rng, flags, in_checkpoint=number % 3 == 2))
            print(number, results[-1], flush=True)
            if results[-1]["lost_seconds"] is None:
                run = None
            elif number % 10 == 9 or number == options.kills - 1:  # finish this run, and go on with a new one
                last = start("--resume", run, "--max-updates", summary_of(run)["updates"] + 1000)
                last.communicate()
                assert (last.returncode, summary_of(run)["outcome"]) == (0, "budget")
                run = None
    losses = [result["lost_seconds"] for result in results if result["lost_seconds"] is not None]
    print(f"{len(losses)} resumed, losing at most {max(losses):.2f} s at an interval of {INTERVAL:g} s")
    print(f"{len(results) - len(losses)} had nothing to resume")
    print(f"{sum(result['during_checkpoint'] for result in results)} kills left a checkpoint half written")
    save("driver_kills", results)


if __name__ == "__main__":
    main()
