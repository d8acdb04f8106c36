"""Ten tasks from `flappy train --env NAME` and a seed: seconds until a stored policy meets the goal.

Each policy is judged apart from the run, exactly or in fresh games. Other flags go to every training command.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import flappy_apex
from benchmarks import exact, inventory
from benchmarks.harness import save, seeds, spread, start, summary_of


def in_fresh_games(policy):
    return flappy_apex.evaluate(policy, 300, seed=12345).mean


def share_of_the_optimum(policy):
    return inventory.expected_return(policy) / inventory.expected_return()


# With no judge, the run ends by itself at the registered threshold, and its policy is then judged in fresh games.
TASKS = {
    "CartPole-v1": (475, None),
    "Acrobot-v1": (-100, None),
    "MountainCar-v0": (-110, None),
    "LunarLander-v3": (200, None),
    "Taxi-v4": (7.5, partial(exact.of_table, "Taxi-v4")),
    "CliffWalking-v1": (-13, partial(exact.of_table, "CliffWalking-v1")),
    "FrozenLake8x8-v1": (0.85, partial(exact.of_table, "FrozenLake8x8-v1")),
    "Blackjack-v1": (-0.06, exact.of_blackjack),
    "MiniGrid-DoorKey-5x5-v0": (
        0.95,
        lambda policy: flappy_apex.evaluate(policy, 5).mean > 0.9 and in_fresh_games(policy),
    ),
    "benchmarks.inventory:Inventory": (0.98, share_of_the_optimum),
}


def attempt(env, seed, seconds, flags):
    goal, judge = TASKS[env]
    with tempfile.TemporaryDirectory() as scratch:
        began, run, judged, result = time.monotonic(), Path(scratch), None, {"score": -float("inf")}
        process = start("--env", env, "--seed", seed, "--run-dir", run, *flags)
        while result["score"] < goal:
            time.sleep(0.2)
            now, summary = time.monotonic() - began, summary_of(run)
            over = process.poll() is not None or now > seconds
            if (judge or over) and (run / "policy.msgpack").exists():
                policy = flappy_apex.load_policy(run)
                if policy.updates != judged:
                    score, judged = float((judge or in_fresh_games)(policy)), policy.updates
                    result = {"score": score, "seconds": now, "steps": summary["steps"]}
            if over:
                break
        process.terminate()
        output, _ = process.communicate()
        assert process.returncode in (0, 143), output
    return result | {"met": result["score"] >= goal}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    parser.add_argument("--envs", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--seconds", type=float, default=120)
    options, flags = parser.parse_known_args()
    results = {}
    for env in options.envs:
        results[env] = runs = [attempt(env, seed, options.seconds, flags) for seed in options.seeds]
        met = [run for run in runs if run["met"]]
        effort = (
            f" in {spread([r['seconds'] for r in met])} s, {spread([r['steps'] for r in met], ',.0f')} steps"
            if met
            else ""
        )
        print(f"{env}: {len(met)} of {len(runs)}{effort}; scores", *(f"{run['score']:.4g}" for run in runs), flush=True)
    save("gym_suite", results)


if __name__ == "__main__":
    main()
