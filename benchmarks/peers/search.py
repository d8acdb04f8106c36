"""Search each peer's settings for the least time to solved, on seeds 1 and up, and write them to tuned.json.

The first candidate is the last search's winner. Half are drawn at random, and the rest change two settings of one of
the three best so far. The best few then run on further seeds, and the lowest median wins.
"""

import argparse
import json
import random
import statistics

from benchmarks.harness import in_fresh_process
from benchmarks.peers import entrants


def cost(name, seed, seconds, settings):
    """The time to solved. A candidate that does not solve counts as slower than any that does, and by its score."""
    arguments = name, seed, seconds, settings
    result = in_fresh_process(entrants.train, *arguments) if name == "rllib" else entrants.train(*arguments)
    print(
        name, seed, result["outcome"], f"{result['seconds']:.1f} s, score {result['score']:.0f}", settings, flush=True
    )
    return result["seconds"] if result["outcome"] == "solved" else 10_000 - result["score"]


def search(name, candidates, finalists, seeds):
    entrant, rng, ranked = entrants.ENTRANTS[name], random.Random(0), []
    while len(ranked) < candidates:
        settings = {key: rng.choice(values) for key, values in entrant.choices.items()}
        if not ranked:
            settings = entrants.tuned().get(name, settings)
        elif len(ranked) >= candidates / 2:
            changed = rng.sample([key for key, values in entrant.choices.items() if len(values) > 1], 2)
            settings = rng.choice(ranked[:3])[1] | {key: settings[key] for key in changed}
        if all(settings != other for _, other in ranked):
            seconds = min(entrant.search_seconds, 3 * ranked[0][0]) if ranked else entrant.search_seconds
            costs = [cost(name, 1, seconds, settings)]
            if not ranked or costs[0] < 2 * ranked[0][0]:  # one seed is mostly luck
                costs += [cost(name, seed, seconds, settings) for seed in range(2, entrant.search_seeds + 1)]
            ranked.append((statistics.mean(costs), settings))
            ranked.sort(key=lambda pair: pair[0])

    def median(settings):
        return statistics.median(cost(name, seed, entrant.search_seconds, settings) for seed in range(11, 11 + seeds))

    return min((settings for _, settings in ranked[:finalists]), key=median)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=list(entrants.ENTRANTS), default=entrants.available())
    parser.add_argument("--candidates", type=int, default=60)
    parser.add_argument("--finalists", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=5, help="For each finalist.")
    options = parser.parse_args()
    for name in options.peers:
        best = search(name, options.candidates, options.finalists, options.seeds)
        entrants.TUNED.write_text(json.dumps(entrants.tuned() | {name: best}, indent=1) + "\n")


if __name__ == "__main__":
    main()
