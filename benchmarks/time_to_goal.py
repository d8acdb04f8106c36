"""Time the training command over seeds. Other flags go to the command: `--seeds 101-105 --pipe-gap 80`."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.harness import megabytes, save, seeds, spread, train


def measure(run, seed, flags):
    sizes = [0.0]
    summary = train(run, "--seed", seed, *flags, watch=lambda process: sizes.append(megabytes(process)))
    kept = ("outcome", "command_seconds", "training_seconds", "updates", "best_score")
    return {name: summary[name] for name in kept} | {
        "trained_per_second": summary["transitions_trained"] / summary["training_seconds"],
        "samples_per_insert": summary["transitions_trained"] / summary["transitions_inserted"],
        "megabytes": max(sizes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-110"))
    parser.add_argument("--keep", type=Path, help="Keep the runs in this folder.")
    options, flags = parser.parse_known_args()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            results.append(measure((options.keep or Path(scratch)) / str(seed), seed, flags))
            print(seed, *(f"{v:,.1f}" if isinstance(v, float) else v for v in results[-1].values()), flush=True)
    print(dict(Counter(result["outcome"] for result in results)))
    for name in list(results[0])[1:]:
        print(f"{name:20}{spread([result[name] for result in results])}")
    save("time_to_goal", results)


if __name__ == "__main__":
    main()
