"""Compare algorithms, and weigh each ingredient, on both games with equal budgets of steps.

Prints a table and draws learning curves. Finished trials are kept in benchmarks/results/study, so it can be continued.
"""

import argparse
import json
import multiprocessing
import os

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, seeds
from benchmarks.peers import sb3, tabular
from benchmarks.peers.judging import game_of
from distributed.options.resolve import resolve
from flappy_apex.reports import charts
from flappy_apex.sweeps.trial import run_trial

STEPS = {"flappy": 491_520, "bars": 983_040}
EXAMINATIONS = 6
PICKING, EPISODES = {"flappy": 20, "bars": 100}, {"flappy": 100, "bars": 1000}
T_975 = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31}

SIZES = {"actor.games": 256, "flow.message": 8192, "flow.round": 64}  # the same on both games
PLAIN = {"learner.double": False, "network.dueling": "none", "replay.prioritized": False, "actor.n_step": 1}
ALGORITHMS = {
    "DQN": PLAIN,
    "Double": PLAIN | {"learner.double": True},
    "Dueling": PLAIN | {"network.dueling": "mean"},
    "Dueling double": PLAIN | {"learner.double": True, "network.dueling": "mean"},
    "Prioritized": {"actor.n_step": 1},
    "Defaults": {},
    "Rainbow": {"recipe": "rainbow"},
    "Tabular": {},
    "PPO": {"games": 64, "n_steps": 64, "batch_size": 512, "n_epochs": 4, "learning_rate": 3e-3, "ent_coef": 0.003},
    "A2C": {"games": 64, "n_steps": 16, "learning_rate": 3e-3, "gae_lambda": 0.95, "ent_coef": 0.003},
}
INGREDIENTS = {  # each is one change to the defaults
    "without double": {"learner.double": False},
    "without dueling": {"network.dueling": "none"},
    "without priorities": {"replay.prioritized": False},
    "without averaging": {"learner.average_rate": 1},
    "hard target": {"learner.target_update": "hard"},
    "decaying epsilon": {"exploration.schedule": "exponential", "exploration.decay": 0.99998, "exploration.end": 0.01},
    "noisy network": {"network.noise": 0.5, "exploration.base": 0},
    "categorical head": {"network.atoms": 51},
    "survival bonus": {"actor.survival_bonus": 0.02},
    "centring bonus": {"actor.centring_bonus": 1},
    "two frames": {"frame_stack": 2},
    "curriculum": {"curriculum_steps": 250_000},
}
VARIANTS = ALGORITHMS | INGREDIENTS


def trial_file(env, name, seed):
    return RESULTS / "study" / f"{env}-{name.replace(' ', '-')}-{seed}.json"


def trial(job):
    env, name, seed = job
    defaults, every = resolve({"env": env}), STEPS[env] // EXAMINATIONS
    judging = {"picking": PICKING[env], "episodes": EPISODES[env], "to_target": False}
    budget = {"steps": STEPS[env], "every": every, "judging": judging}
    game, discount = game_of(defaults.model_dump()), defaults.actor.discount
    if name == "Tabular":
        result = tabular.train(game, seed, discount=discount, **budget)
    elif name in ("PPO", "A2C"):
        result = sb3.train(name, game, seed, gamma=discount, **budget, **VARIANTS[name])
    else:
        updates = every * defaults.flow.samples_per_insert // defaults.learner.batch_size
        values = {
            "env": env,
            "seed": seed,
            "serial": True,
            "until": "budget",
            "max_steps": STEPS[env],
            "max_seconds": None,
        } | SIZES
        evaluation = {"every": int(updates), "picking_episodes": PICKING[env], "episodes": EPISODES[env]}
        result = run_trial(values | {"evaluation": evaluation} | VARIANTS[name]) | {"policy": None, "metrics": None}
        result["curve"] = [point for point in result["curve"] if point["policy_updates"] >= int(updates)]
    trial_file(*job).write_text(json.dumps(result))
    return job, result["score"]


def interval(values):
    """The mean over seeds, and half the width of its 95% Student interval."""
    values = np.array(values)
    return values.mean(0), T_975.get(len(values), 2.1) * values.std(0, ddof=1) / np.sqrt(len(values))


def report(results):
    figure = Figure((11, 4.2), dpi=110, layout="constrained")
    cells = {name: [] for name in VARIANTS}
    for axes, env in zip(figure.subplots(1, 2), STEPS, strict=True):
        charts.style(axes, "steps played", "mean greedy score").set_title(env)
        grid = np.linspace(STEPS[env] / EXAMINATIONS, STEPS[env], EXAMINATIONS)
        for number, name in enumerate(VARIANTS):
            if not (runs := results.get((env, name))):
                cells[name] += ["", ""]
                continue
            curves = [
                np.interp(grid, *zip(*((p["steps"], p["score"]) for p in run["curve"]), strict=True)) for run in runs
            ]
            for values in ([run["score"] for run in runs], np.mean(curves, axis=1)):
                cells[name].append("{:.0f} ± {:.0f}".format(*interval(values)))
            if name in ALGORITHMS:
                mean, half = interval(curves)
                axes.plot(grid, mean, color=charts.colour(number), label=name if env == "flappy" else None)
                axes.fill_between(grid, mean - half, mean + half, color=charts.colour(number), alpha=0.1, linewidth=0)
        axes.set_ylim(0, 1020 if env == "flappy" else None)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(RESULTS / "study.png")
    print("| | Flappy: best | Flappy: curve | Bars: best | Bars: curve |\n|---|---|---|---|---|")
    print("\n".join(f"| {' | '.join([name, *row])} |" for name, row in cells.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    (RESULTS / "study").mkdir(parents=True, exist_ok=True)
    pairs = [(env, name) for name in VARIANTS for env in STEPS if (env, name) != ("bars", "centring bonus")]
    jobs = [(*pair, seed) for seed in options.seeds for pair in pairs if not trial_file(*pair, seed).exists()]
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for job, score in pool.imap_unordered(trial, jobs):
            print(*job, score, flush=True)
    report({pair: [json.loads(trial_file(*pair, seed).read_text()) for seed in options.seeds] for pair in pairs})


if __name__ == "__main__":
    main()
