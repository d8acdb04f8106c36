"""Random histories of one run, under the rule for stored results.

`python -m tests.distributed.recovery.sequences FIRST LAST` plays those seeds. Each session is a forked process,
so that it can be killed for real, at a chosen write or call.
"""

import itertools
import os
import random
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import flappy_apex
from distributed.runtimes.serial import SerialRuntime
from flappy_apex.evaluation import game_of
from flappy_core.errors import InputError
from flappy_core.policy.policy import POLICY_FILE, POLICY_FORMAT, Policy
from flappy_core.progress import finish
from flappy_core.storage.checkpoints import numbered, read_checkpoint
from flappy_core.storage.ledger import Ledger
from flappy_core.storage.run_folder import RunFolder
from flappy_games.flappy.proof.check import check

GAMES = 6
COMMON = {
    "serial": True,
    "actors": 2,
    "learner.batch_size": 128,
    "learner.average_rate": 1,  # so that policies churn
    "network.layers": [32, 32],
    "flow.message": 1024,
    "flow.round": 16,
    "replay.capacity": 20_000,
    "replay.warmup": 2000,
    "evaluation.every": 64,
    "evaluation.episodes": GAMES,
    "evaluation.picking_episodes": GAMES,
    "checkpoint.seconds": 1e9,
}
KINDS = [  # settings, and the score at which ranking stops a game
    ({"width": 256, "height": 256, "pipe_gap": 110}, 200),
    ({"width": 256, "height": 256, "pipe_gap": 50, "until": "budget"}, 1000),
    ({"env": "CartPole-v1", "until": "budget", "evaluation.share": None}, 500),
    # Its rankings grow with the run. All of its games are alike, so any number of them ranks policies the same way.
    ({"env": "tests.flappy_games.gym.toys:SameStart", "until": "budget"}, 200),
]


@cache
def score(policy, seed, cap):
    """In the games that rank a run's policies, played here by other code."""
    policy = Policy.unpack(policy)
    engine = game_of(policy, {}).engine(GAMES, np.random.SeedSequence(seed, spawn_key=(3, 4)))
    totals, alive = np.zeros(GAMES), np.ones(GAMES, bool)
    while alive.any():
        step = engine.step(policy.act(engine.observations))
        totals += alive * (step.rewards - engine.unscored_terminal_reward * step.terminated)
        alive &= ~step.terminated & (totals < cap)
        engine.reset(step.terminated)
    return totals.mean()


@cache
def is_proved(policy):
    policy = Policy.unpack(policy)
    return finish(check(policy, game_of(policy, {}).level, 10**9)).verdict == "proved"


def stored_policy(folder):
    with suppress(InputError):
        return POLICY_FORMAT.read(folder / POLICY_FILE)


def furthest_checkpoint(folder):
    updates = [-1]
    for path in numbered(folder / "checkpoints"):
        with suppress(InputError):
            updates.append(read_checkpoint(path).state["pipeline"]["counts"]["updates"])
    return max(updates)


def session(values, history, stop=None, at_write=None, at_call=None):
    """Gives how it ended. Every policy that it stores is linked into `history`."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return {0: "finished", 2: "refused", 130: "interrupted", -signal.SIGKILL: "killed"}[status]
    writes, calls, stored, status = itertools.count(), itertools.count(), itertools.count(), 1

    def moving(source, target, move=os.replace):
        if next(writes) == at_write:
            os.kill(os.getpid(), stop)
        move(source, target)
        if Path(target).name == POLICY_FILE and Path(target).parent.name != "mirror":
            os.link(target, history / f"{next(stored):06d}")

    def waiting(self, seconds, wait=SerialRuntime.wait):
        if self._queue and next(calls) == at_call:
            os.kill(os.getpid(), stop)
        return wait(self, seconds)

    os.replace, os.rename, SerialRuntime.wait = moving, moving, waiting
    try:
        flappy_apex.train(quiet=True, **values)
        status = 0
    except InputError:
        status = 2
    except KeyboardInterrupt:
        status = 130
    except BaseException:
        traceback.print_exc()
    os._exit(status)


class History:
    def __init__(self, seed, scratch):
        self.rng, self.seed, self.scratch = random.Random(seed), seed, scratch
        kind, self.cap = KINDS[seed % len(KINDS)]
        self.mirror = scratch / "mirror"
        self.values = (
            COMMON | kind | {"seed": seed, "mirror": str(self.mirror) if (seed + seed // len(KINDS)) % 2 else None}
        )
        self.names = (scratch / f"run{number}" for number in itertools.count())
        self.folder, self.budget = next(self.names), 0
        self.best = {}  # for each folder, the rank of the best policy that it has held
        self.proofs, self.damaged, self.log = set(), set(), []

    def rank(self, policy):
        return policy in self.proofs, score(policy, self.seed, self.cap)

    def run(self, values, folder):
        self.budget += self.rng.choice([0, 30, 150, 400]) or (30 if not self.budget else 0)
        fault = self.rng.choice(
            [
                {},
                {},
                {"stop": signal.SIGINT, "at_call": self.rng.randrange(150)},
                {"stop": signal.SIGKILL, "at_call": self.rng.randrange(150)},
                {"stop": signal.SIGKILL, "at_write": self.rng.randrange(25)},
            ]
        )
        places = [folder, self.mirror]
        before = [furthest_checkpoint(place) for place in places]
        history = Path(tempfile.mkdtemp(dir=self.scratch))
        ending = session(values | {"max_updates": self.budget}, history, **fault)
        self.log.append(f"{ending} with {fault} and a budget of {self.budget}")
        if (ledger := Ledger.read(RunFolder(folder))) and ledger.best and ledger.best["proof"]:
            assert is_proved(ledger.best["policy"])
            self.proofs.add(ledger.best["policy"])
        for path in sorted(history.iterdir()):  # each moment counts, since training again may make up for a loss
            self.held(folder, POLICY_FORMAT.read(path))
        if ending == "finished":
            self.damaged.discard(folder)
        for place, updates in zip(places, before, strict=True):
            assert furthest_checkpoint(place) >= updates, f"{place} lost its furthest checkpoint"
        return ending

    def held(self, folder, policy):
        rank = self.rank(policy)
        assert rank >= self.best.get(folder, rank), f"{folder} went from {self.best[folder]} to {rank}"
        self.best[folder] = rank

    def verify(self):
        for folder in {*self.best, self.mirror}:
            if (policy := stored_policy(folder)) is None:
                assert folder in self.damaged or folder not in self.best, f"{folder} lost its policy"
            else:
                self.held(folder, policy)

    def train(self):
        return self.run(self.values | {"run_dir": self.folder}, self.folder)

    def resume(self):
        return self.run({"resume": self.folder}, self.folder) if RunFolder(self.folder).holds_a_run() else self.train()

    def fetch(self):
        ending = self.run({"resume": f"file://{self.mirror}", "run_dir": (folder := next(self.names))}, folder)
        if stored_policy(folder):
            self.folder, self.best[folder] = folder, max(self.best[self.mirror], self.rank(stored_policy(folder)))
        return ending

    def spare_checkpoints(self):
        """The only one is mostly left alone, since a history without any goes no further."""
        checkpoints = numbered(self.folder / "checkpoints")
        return checkpoints if len(checkpoints) > 1 or self.rng.random() < 0.15 else []

    def damage(self):
        """Anything but the only copy of the best policy, which nothing could bring back."""
        folder = RunFolder(self.folder)
        ledger, policy = Ledger.read(folder), stored_policy(self.folder)
        files = [folder.summary, folder.config, folder.metrics]
        files += [file for path in self.spare_checkpoints()[-1:] for file in sorted(path.iterdir())]
        if ledger and ledger.best and ledger.best["policy"] == policy:
            files += [folder.policy, folder.ledger] * 2
        if not (files := [file for file in files if file.exists() and file.stat().st_size]):
            return "nothing"
        data = bytearray((file := self.rng.choice(files)).read_bytes())
        file.unlink()
        place = self.rng.randrange(min(len(data), self.rng.choice([50, 10**9])))
        data[place] ^= 1 << self.rng.randrange(8)
        if left := self.rng.choice([data, data[:place], None]):
            file.write_bytes(left)
        if file == folder.policy:
            self.damaged.add(self.folder)
        return file.name

    def delete(self):
        if not (checkpoints := self.spare_checkpoints()):
            return "nothing"
        shutil.rmtree(path := self.rng.choice([checkpoints[-1], *checkpoints]))
        return path.name

    def copy(self):
        shutil.copytree(self.folder, copied := next(self.names))
        if self.folder in self.best:
            self.best[copied] = self.best[self.folder]
        if self.folder in self.damaged:
            self.damaged.add(copied)
        self.folder = self.rng.choice([copied, *sorted(set(self.best) - {self.mirror})])
        return self.folder.name

    def play(self, steps):
        actions = [self.resume] * 8 + [self.damage] * 3 + [self.delete, self.copy, self.train]
        actions += [self.fetch] * 2 * bool(self.values["mirror"])
        for action in [self.train, *self.rng.choices(actions, k=steps), self.resume]:
            self.log.append(action.__name__)
            self.log.append(result := action())
            self.verify()
            yield action.__name__ if action in (self.damage, self.delete, self.copy) else f"{action.__name__} {result}"


def main(first, last):
    seen = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        flappy_apex.train(quiet=True, run_dir=f"{scratch}/warm", max_updates=1, **COMMON)  # so that forks start warm
    for seed in range(first, last + 1):
        with tempfile.TemporaryDirectory() as scratch:
            history = History(seed, Path(scratch))
            try:
                seen.update(history.play(14))
            except BaseException:
                print(f"seed {seed}:", *history.log, sep="\n  ")
                raise
            seen.update(["proof"] * bool(history.proofs))
    print(dict(sorted(seen.items())))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
