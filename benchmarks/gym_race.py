"""Time to each environment's reward threshold: ours, then Stable-Baselines3's DQN and PPO, seed by seed."""

import argparse
import statistics

from benchmarks.harness import run_peer, save, seeds, spread, train_once

# RL Baselines3 Zoo 2.9.2, hyperparams/dqn.yml and ppo.yml. `every` is our own: the steps between two examinations.
SHARED = {"gamma": 0.99, "policy_kwargs": {"net_arch": [256, 256]}}
CARTPOLE = SHARED | {
    "steps": 50_000,
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
OTHERS = SHARED | {
    "steps": 100_000,
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
MOUNTAIN_CAR = SHARED | {
    "steps": 120_000,
    "gamma": 0.98,
    "learning_rate": 4e-3,
    "batch_size": 128,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "target_update_interval": 600,
    "train_freq": 16,
    "gradient_steps": 8,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.07,
}
PPO = {"steps": 1_000_000, "games": 16, "n_epochs": 4, "gae_lambda": 0.98}
CARTPOLE_PPO = {"steps": 100_000, "games": 8, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98}
FALLING = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
ZOO = {
    "CartPole-v1": {"DQN": CARTPOLE | {"every": 512}, "PPO": CARTPOLE_PPO | FALLING | {"n_epochs": 20, "every": 512}},
    "Acrobot-v1": {
        "DQN": OTHERS | {"every": 1000},
        "PPO": PPO | {"normalize": True, "n_steps": 256, "gae_lambda": 0.94, "every": 4096},
    },
    "MountainCar-v0": {
        "DQN": MOUNTAIN_CAR | {"every": 2000},
        "PPO": PPO | {"normalize": True, "n_steps": 16, "every": 8192},
    },
    "LunarLander-v3": {
        "DQN": OTHERS | {"every": 2500},
        "PPO": PPO | {"n_steps": 1024, "gamma": 0.999, "ent_coef": 0.01, "every": 16_384},
    },
}

# The command itself spends few steps on scoring and wants a margin over the threshold, so it notices a solution late.
AS_A_PEER = "--evaluation.share", "none", "--evaluation.picking-episodes", 12
OURS = {"Ray": (), "serial": ("--serial",), "serial, judged as a peer is": ("--serial", *AS_A_PEER)}


def peer(env, algorithm, seed, seconds):
    from benchmarks.peers import sb3
    from benchmarks.peers.judging import game_of

    threads = 2 if algorithm == "DQN" else 1  # PPO's small network is faster on one
    options = {"seconds": seconds, "threads": threads, "judging": {"picking": 12}} | ZOO[env][algorithm]
    result = sb3.train(algorithm, game_of({"env": env}), seed, **options)
    return result | {"steps": result["curve"][-1]["steps"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    parser.add_argument("--envs", nargs="+", default=list(ZOO), choices=list(ZOO))
    parser.add_argument("--peer-seconds", type=float, default=600, help="Stop a peer here, for a lower bound.")
    options, results, ratios = parser.parse_args(), {}, {name: [] for name in OURS}
    for env in options.envs:
        results[env] = sides = {name: [] for name in (*ratios, *ZOO[env])}
        for seed in options.seeds:
            for name, flags in OURS.items():
                sides[name].append(train_once("--env", env, "--seed", seed, *flags))
            sides["PPO"].append(run_peer(peer, env, "PPO", seed, options.peer_seconds))
        # Only the better median counts, so DQN is stopped a little after PPO's.
        seconds = min(1.1 * statistics.median(run["seconds"] for run in sides["PPO"]), options.peer_seconds)
        sides["DQN"] = [run_peer(peer, env, "DQN", seed, seconds) for seed in options.seeds]
        medians = {name: statistics.median(run["seconds"] for run in runs) for name, runs in sides.items()}
        if 2 * sum(run["outcome"] == "solved" for run in sides["DQN"]) < len(options.seeds):
            medians["DQN"] = max(medians["DQN"], seconds)  # it may have used up the Zoo's steps before it was stopped
        for name, runs in sides.items():
            solved = sum(run["outcome"] == "solved" for run in runs)
            seconds, command = (spread([run[key] for run in runs]) for key in ("seconds", "command_seconds"))
            steps = spread([run["steps"] for run in runs], ",.0f")
            print(
                f"{env} {name}: {solved} solved, {seconds} s, {command} s from the command, {steps} steps", flush=True
            )
        for name in ratios:
            ratios[name].append(min(medians[algorithm] for algorithm in ZOO[env]) / medians[name])
    for name, values in ratios.items():
        print(name, *(f"{ratio:.1f}x" for ratio in values), f"geometric mean {statistics.geometric_mean(values):.1f}x")
    save("gym_race", results)


if __name__ == "__main__":
    main()
