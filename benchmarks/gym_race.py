"""Time to each environment's reward threshold: the default command, then Stable-Baselines3's DQN, seed by seed."""

import argparse
import statistics

from benchmarks.harness import run_peer, save, seeds, spread, train_once

# RL Baselines3 Zoo 2.9.2, hyperparams/dqn.yml.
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
ZOO = {
    "CartPole-v1": CARTPOLE | {"every": 512},
    "Acrobot-v1": OTHERS | {"every": 1000},
    "LunarLander-v3": OTHERS | {"every": 2500},
}


def peer(env, seed, seconds):
    from benchmarks.peers import sb3
    from benchmarks.peers.judging import game_of

    return sb3.train(
        "DQN", game_of({"env": env}), seed, seconds=seconds, threads=2, judging={"picking": 12}, **ZOO[env]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    parser.add_argument("--envs", nargs="+", default=list(ZOO), choices=list(ZOO))
    parser.add_argument("--peer-seconds", type=float, default=600, help="Stop the peer here, for a lower bound.")
    options = parser.parse_args()
    results = {}
    for env in options.envs:
        results[env] = sides = {"ours": [], "peer": []}
        for seed in options.seeds:
            sides["ours"].append(train_once("--env", env, "--seed", seed))
            sides["peer"].append(run_peer(peer, env, seed, options.peer_seconds))
            for name, (*_, run) in sides.items():
                print(
                    f"  {env} {seed} {name}: {run['outcome']} {run['seconds']:.1f} s, score {run['score']:.0f}",
                    flush=True,
                )
        print(env, {name: f"{sum(run['outcome'] == 'solved' for run in runs)} solved" for name, runs in sides.items()})
        for label, key in (("from the first step", "seconds"), ("from the command", "command_seconds")):
            us, them = ([run[key] for run in runs] for runs in sides.values())
            ratio = statistics.median(them) / statistics.median(us)
            print(f"{env} {label}: ours {spread(us)}, peer {spread(them)}, ratio {ratio:.1f}", flush=True)
    save("gym_race", results)


if __name__ == "__main__":
    main()
