"""Time `flappy prove` on one core, and test its verdicts by playing: on real PLE too, where that is installed."""

import argparse
import os
import subprocess
import sys

import flappy_apex
from benchmarks.harness import HAS_PLE, seconds_of, spread
from flappy_core.progress import finish
from flappy_games.flappy.level import Level
from flappy_games.flappy.proof.check import check


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="Runs that ended proved at 288 x 512.")
    runs = parser.parse_args().runs
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    engines = ["fast", *["ple"] * HAS_PLE]

    def prove(run):
        subprocess.run([sys.executable, "-m", "flappy_apex", "prove", run], check=True, capture_output=True)

    print("seconds for the whole command:", spread([seconds_of(lambda run=run: prove(run), 1) for run in runs], ".2f"))

    # A narrower gap than a policy was trained on makes it crash.
    refutations = []
    for gap in range(76, 62, -2):
        for run in runs:
            proof = finish(check(flappy_apex.load_policy(run), Level(pipe_gap=gap), 10**9))
            refutations += [(run, proof.course)] * (proof.course is not None)
        if len(refutations) >= 20:
            break
    for engine in engines:
        replays = [flappy_apex.evaluate(r, course=c, engine=engine, max_score=len(c.gaps) + 1) for r, c in refutations]
        print(f"{engine}: {sum(replay.crashes for replay in replays)} of {len(replays)} refutations crash", flush=True)
    for engine in reversed(engines):
        games, pipes = (1000, 100_000) if engine == "fast" else (10, 10_000)
        scores = flappy_apex.evaluate(runs[0], games, seed=1, max_score=pipes, engine=engine)
        print(f"{engine}: {scores.mean * games:,.0f} pipes, {scores.crashes} crashes", flush=True)


if __name__ == "__main__":
    main()
