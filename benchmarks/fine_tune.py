"""Updates to a proof at a narrow gap: from nothing, and from a policy that was proved at gap 100.

Other flags go to every training command.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import save, seeds, summary_of, train


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    parser.add_argument("--gap", type=int, default=76)
    options, flags = parser.parse_known_args()
    results = {}
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            narrow = ["--pipe-gap", options.gap]
            runs = {"gap 100": [], "fresh": narrow, "fine-tuned": [*narrow, "--init-from", Path(scratch, "gap 100")]}
            results[seed] = {}
            for name, own in runs.items():
                train(folder := Path(scratch, name), "--seed", seed, *own, *flags)
                results[seed][name] = {field: summary_of(folder)[field] for field in ("outcome", "updates")}
        print(seed, *(f"{name}: {r['outcome']} at {r['updates']:,};" for name, r in results[seed].items()), flush=True)
    save("fine_tune", results)


if __name__ == "__main__":
    main()
