"""Us and the peers in turn, seed by seed: medians, ranges and ratios. Real PLE's rows need it on PYTHONPATH."""

import argparse
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack

from benchmarks import parts
from benchmarks.harness import HAS_PLE, in_fresh_process, run_peer, save, seeds, spread, train_once
from benchmarks.peers import entrants, replay
from distributed.options.resolve import resolve

NAMES = {
    "sb3-dqn": "SB3 DQN",
    "sb3-ppo": "SB3 PPO",
    "rllib": "RLlib DQN",
    "sb3-ple": "SB3 DQN, real PLE, scaled state",
    "sb3-ple-features": "SB3 DQN, real PLE, our features",
}
ON_RAY, SERIAL = "ours on Ray", "ours, --serial"

# Of the layouts that our batch size and samples per insert leave open, the fastest for each peer.
FASTEST = {
    "sb3-dqn": {"games": 1024, "n_steps": 1},
    "rllib": {"games": 32, "runners": 0, "prioritized": True},
}


class Table:
    """One measure of several entrants. Ratios say how many times better each of ours is than each peer."""

    def __init__(self, title, form, higher_wins):
        self.title, self.form, self.higher_wins = title, form, higher_wins
        self.values, self.stopped = defaultdict(list), defaultdict(int)

    def add(self, name, value, stopped=False):
        self.values[name].append(value)
        self.stopped[name] += stopped
        print(f"  {self.title}: {name} {value:{self.form}}{', stopped unsolved' * stopped}", flush=True)

    def ratios(self, name):
        medians = {name: statistics.median(values) for name, values in self.values.items()}
        ours = [] if name.startswith("ours") else [other for other in medians if other.startswith("ours")]
        return {other: (medians[other] / medians[name]) ** (1 if self.higher_wins else -1) for other in ours}

    def show(self):
        print(f"\n{self.title}")
        for name, values in self.values.items():
            bound = "at least " * (2 * self.stopped[name] >= len(values))
            notes = [f"{other}: {bound}{ratio:,.1f}x" for other, ratio in self.ratios(name).items()]
            notes += [f"{self.stopped[name]} of {len(values)} stopped unsolved"] * bool(self.stopped[name])
            print(f"  {name:34}{spread(values, self.form):44}{'; '.join(notes)}")

    def as_dict(self):
        return {
            name: {"values": values, "stopped": self.stopped[name], "ratios": self.ratios(name)}
            for name, values in self.values.items()
        }


def bare_ray_init():
    from distributed.runtimes.on_ray.connecting import connect

    began = time.monotonic()
    with ExitStack() as cleanup:
        connect(cleanup, None, "flappy", owns_process=False)  # `import ray; ray.init()`, kept on loopback
        return time.monotonic() - began


def rates(options):
    """The default command, which ends proved, and a longer run; then the peers at its batch and samples per insert."""
    trained = Table("Transitions trained a second", ",.0f", higher_wins=True)
    proved = Table("Seconds from the command to proved", ".1f", higher_wins=False)
    ours = resolve({})
    same = {"batch_size": ours.learner.batch_size, "samples_per_insert": int(ours.flow.samples_per_insert)}
    for seed in options.seeds:
        run = train_once("--seed", seed)
        proved.add("ours", run["command_seconds"], run["outcome"] != "proved")
        proved.add("the target: 2 x ray.init() + 10", 2 * in_fresh_process(bare_ray_init) + 10)
        trained.add("ours, until proved", run["transitions_trained"] / run["training_seconds"])
        updates = int(options.rate_seconds * run["updates"] / run["training_seconds"])
        run = train_once("--seed", seed, "--until", "budget", "--max-updates", updates)
        trained.add("ours, until budget", run["transitions_trained"] / run["training_seconds"])
        for name, layout in FASTEST.items():
            settings = (
                entrants.tuned()[name] | same | layout | {"judging": {"picking": 1, "to_target": False, "max_steps": 1}}
            )
            *_, last = run_peer(entrants.train, name, seed, options.rate_seconds, settings)["curve"]
            trained.add(NAMES[name], last["trained"] / last["training_seconds"])
    return trained, proved


def solving(options):
    from_step = Table("Seconds to solved, from the first step", ".2f", higher_wins=False)
    from_command = Table("Seconds to solved, from the command", ".1f", higher_wins=False)

    def add(name, run):
        from_step.add(name, run["seconds"], run["outcome"] != "solved")
        from_command.add(name, run["command_seconds"], run["outcome"] != "solved")

    for seed in options.seeds:
        flags = "--seed", seed, "--until", "score", "--evaluation.every", 128  # about as often as the peers are
        add(ON_RAY, train_once(*flags))
        add(SERIAL, train_once(*flags, "--serial"))
        for name in entrants.available():
            add(NAMES[name], run_peer(entrants.train, name, seed, options.peer_seconds, entrants.tuned()[name]))
    return from_step, from_command


def replays(options):
    tables = {}
    for _ in options.seeds[:3]:
        for name in replay.BUFFERS:
            for action, rate in in_fresh_process(replay.rates, name, 1_000_000).items():
                title = f"Transitions {action} a second, in a replay of a million"
                tables.setdefault(action, Table(title, ",.0f", higher_wins=True)).add(name, rate)
    return tables.values()


def engines(options):
    table = Table("Steps a second on one core", ",.0f", higher_wins=True)
    for _ in options.seeds[:3] if HAS_PLE else []:
        table.add("ours, 1,024 games", parts.steps_a_second({}, 1024))
        table.add("real PLE", parts.plain_ple_steps_a_second())
        table.add("real PLE, kept from drawing", parts.steps_a_second({"engine": "ple"}, 1))
    return [table] * HAS_PLE


def main():
    races = {race.__name__: race for race in (rates, solving, replays, engines)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--races", nargs="+", choices=list(races), default=list(races))
    parser.add_argument("--seeds", type=seeds, default=seeds("101-105"))
    parser.add_argument("--peer-seconds", type=float, default=600, help="Stop a peer here, for a lower bound.")
    parser.add_argument("--rate-seconds", type=float, default=8, help="Training behind each rate.")
    options = parser.parse_args()
    tables = [table for name in options.races for table in races[name](options)]
    for table in tables:
        table.show()
    print("\nSaved in", save("race", {table.title: table.as_dict() for table in tables}))


if __name__ == "__main__":
    main()
