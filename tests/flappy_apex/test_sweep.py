import json
import signal
import subprocess

import numpy as np
import pytest

import flappy_apex
from flappy_apex import InputError, cli
from flappy_apex.sweeps.plan import Sweep, grid_points, random_point
from tests.support import FLAPPY, TINY, flags, run, starts_ray, wait_until


def test_grids_and_random_draws():
    assert grid_points(["a-b=1,2", "c=x y"]) == [{"a_b": "1", "c": "x y"}, {"a_b": "2", "c": "x y"}]
    rng, ranges = (
        np.random.default_rng(0),
        ["learner.learning_rate=1e-5:1e-1:log", "actor.n_step=1:4", "view=raw,one-pipe"],
    )
    points = [random_point(ranges, rng) for _ in range(500)]
    assert np.median([float(point["learner.learning_rate"]) for point in points]) == pytest.approx(1e-3, rel=0.5)
    assert {point["actor.n_step"] for point in points} == set("1234")
    assert {point["view"] for point in points} == {"raw", "one-pipe"}


def test_ranking_puts_goals_before_scores_and_failures_last():
    sweep = Sweep.create("sweep", {}, [{"actor.n_step": n} for n in range(1, 6)], 1)
    for number, result in enumerate(
        [("failed", None, 0), ("budget", 5, 1), ("proved", 9, 7), ("budget", 999, 9), ("proved", 8, 3)]
    ):
        sweep.record(f"{number}-seed-1", dict(zip(("outcome", "score", "seconds"), result, strict=True)))
    assert [row["point"] for row in sweep.ranking()] == [4, 2, 3, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "say what to search"),
        ("--grid n_step=1", "actor.n_step"),
        ("--grid actor.n_step=1,0", "actor.n_step .'0'"),
        ("--grid seed=1,2", "seed"),
    ],
)
def test_a_bad_point_is_refused_before_anything_starts(arguments, complaint, tmp_path):
    with pytest.raises(InputError, match=complaint):
        cli.run(["sweep", *arguments.split()])
    assert not list(tmp_path.iterdir())


@starts_ray
@pytest.mark.slow
def test_a_sweep_is_interrupted_resumes_and_gives_settings_that_train(tmp_path):
    fixed = flags(
        {name: value for name, value in TINY.items() if name != "seed"} | {"max_updates": 600, "evaluation.every": 300}
    )
    search = [
        "--grid",
        "learner.learning-rate=1e-3,1e30",
        "--random",
        "actor.n_step=1:5",
        "--samples",
        "2",
        "--seeds",
        "3",
    ]
    with subprocess.Popen([*FLAPPY, "sweep", *search, *fixed, "--sweep-dir", "sweep"]) as first:
        wait_until(lambda: list(tmp_path.glob("sweep/trials/[0-9]*.json")))
        first.send_signal(signal.SIGINT)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("sweep/trials/[0-9]*.json")}
    assert first.returncode == 130 and len(before) < 12

    result = json.loads(run([*FLAPPY, "sweep", "--resume", "sweep", "--json"]).stdout)
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert [(row["seeds"], row["failed"]) for row in result["ranking"]] == [(3, 0), (3, 0), (3, 3), (3, 3)]
    again = flappy_apex.train(config=result["best"], seed=1, quiet=True)
    assert (
        again.policy.pack()
        == flappy_apex.load_policy(f"sweep/trials/{result['ranking'][0]['point']}-seed-1.msgpack").pack()
    )
