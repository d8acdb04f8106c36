"""Kill random roles during training, and count the runs that still end proved. Other flags go to the command."""

import argparse
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.harness import save, start, summary_of


def run_with_kills(run, seed, kills, flags):
    rng, process, victims, killed = random.Random(seed), start("--run-dir", run, "--seed", seed, *flags), [], set()
    while process.poll() is None and len(victims) < kills:
        time.sleep(rng.uniform(0.05, 0.6))
        summary = summary_of(run)
        living = {name: w["pid"] for name, w in summary.get("workers", {}).items() if w["pid"] not in killed}
        kind = rng.choice(["actor", "replay", "learner", "evaluator"])
        if summary.get("updates") and (names := sorted(name for name in living if name.startswith(kind))):
            os.kill(pid := living[rng.choice(names)], signal.SIGKILL)
            killed.add(pid)
            victims.append(kind)
    process.communicate()
    summary = summary_of(run)
    return {"status": process.returncode, "kills": victims} | {
        k: summary[k] for k in ("outcome", "restarts", "wall_seconds")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--kills", type=int, default=5, help="For each run.")
    options, flags = parser.parse_known_args()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(201, 201 + options.runs):
            results.append(run_with_kills(Path(scratch) / str(seed), seed, options.kills, flags))
            print(seed, results[-1], flush=True)
    kills = Counter(kind for result in results for kind in result["kills"])
    print(f"{kills.total()} kills {dict(kills)}; outcomes {dict(Counter(result['outcome'] for result in results))}")
    save("chaos", results)
    raise SystemExit(any(result["status"] or result["outcome"] not in ("proved", "solved") for result in results))


if __name__ == "__main__":
    main()
