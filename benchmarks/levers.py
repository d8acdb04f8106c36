"""What each lever is worth on the way to a proof: serial runs at gap 80, with one change each."""

import argparse
import multiprocessing

from benchmarks.harness import save, seeds
from flappy_apex.sweeps.trial import run_trial

BASE = {"serial": True, "pipe_gap": 80, "max_updates": 16_000, "evaluation.every": 1024, "evaluation.episodes": 20}
LEVERS = {
    "defaults": {},
    "no rehearsal of the check's crashes": {"actor.rehearsal": 0},
    "no averaged weights": {"learner.average_rate": 1},
    "constant learning rate": {"learner.final_rate_share": 1},
    "one epsilon of 0.016 for all actors": {"exploration.base": 0.016, "exploration.spread": 0},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    options, results = parser.parse_args(), {}
    with multiprocessing.get_context("spawn").Pool() as pool:
        pending = {
            name: pool.map_async(run_trial, [BASE | change | {"seed": seed} for seed in options.seeds], chunksize=1)
            for name, change in LEVERS.items()
        }
        for name, runs in pending.items():
            results[name] = sorted(run["updates"] for run in runs.get() if run["outcome"] == "proved")
            print(
                f"{name}: {len(results[name])} of {len(options.seeds)} proved, at {results[name]} updates", flush=True
            )
    save("levers", results)


if __name__ == "__main__":
    main()
