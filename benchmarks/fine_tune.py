"""Updates to a proof at a narrow gap: from nothing, and from a policy that was proved at gap 100.

A control starts from nothing with fine-tuning's settings, which tells the weights' part from theirs. Other flags go
to every training command.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import save, seeds, summary_of, train
from flappy_games.catalog import make_game
from flappy_games.settings import GameSettings

FIELDS = ("outcome", "updates", "wall_seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    parser.add_argument("--gap", type=int, default=76)
    options, flags = parser.parse_known_args()
    results, settings = {}, make_game(GameSettings()).fine_tuning_defaults()
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            narrow = ["--pipe-gap", options.gap]
            runs = {"gap 100": [], "fresh": narrow, "fine-tuned": [*narrow, "--init-from", Path(scratch, "gap 100")]}
            runs["control"] = [*narrow, *(f"--{name}={value}" for name, value in settings.items())]
            results[seed] = {}
            for name, own in runs.items():
                train(folder := Path(scratch, name), "--seed", seed, *own, *flags)
                results[seed][name] = {field: summary_of(folder)[field] for field in FIELDS}
        lines = (
            f"{name}: {r['outcome']} at {r['updates']:,} in {r['wall_seconds']:.1f} s;"
            for name, r in results[seed].items()
        )
        print(seed, *lines, flush=True)
    save("fine_tune", results)


if __name__ == "__main__":
    main()
