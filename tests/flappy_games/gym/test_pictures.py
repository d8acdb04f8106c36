"""Pictures from any environment: telling them from other arrays, shrinking, learning, storing and exporting."""

import signal
from functools import partial

import numpy as np
import onnxruntime
import psutil
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import flappy_apex
from distributed.experiment import make_experiment, try_game
from distributed.options.resolve import resolve
from flappy_apex.onnx_export import to_onnx
from flappy_core.codec import unpack
from flappy_core.compression import decompress
from flappy_core.storage.checkpoints import newest_checkpoint
from flappy_core.storage.run_folder import RunFolder
from flappy_core.transitions import as_records, transition_dtype
from flappy_core.user_code import UserCode
from flappy_games.gym.spaces import pictures_of, spec_of
from learner.shapes import weight_shapes
from tests.flappy_games.gym.toys import Noise
from tests.support import ROOT, environment, starts_ray, summary_of, wait_until


def box(*shape, dtype=np.uint8):
    return Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)


@pytest.mark.parametrize(
    ("space", "layout"),
    [
        (box(84, 96), (1, 84, 96, 1)),
        (box(210, 160, 3), (1, 210, 160, 3)),
        (box(3, 64, 48, dtype=np.float32), (3, 64, 48, 1)),
        (box(10, 10, 10, dtype=np.bool_), (1, 10, 10, 10)),
        (box(16, 10, 10), (16, 10, 10, 1)),
        (box(4, 30, 40, 3), (4, 30, 40, 3)),
        (MultiBinary((9, 9)), (1, 9, 9, 1)),
        (Box(-np.inf, np.inf, (40, 40)), (1, 40, 40, 1)),
        (Box(-np.inf, np.inf, (30, 8)), None),
        (box(7, 7, 3), None),
        (box(500), None),
        (MultiDiscrete(np.full((8, 8), 3)), None),
        (Dict(action_mask=box(8, 8, dtype=np.bool_)), None),
    ],
    ids=str,
)
def test_what_counts_as_a_picture(space, layout):
    assert [picture.layout(spec_of(space)) for picture in pictures_of(space)] == [layout] * bool(layout)


def tried(**values):
    given = (code := UserCode()).adopt(values)
    return try_game(given, resolve(given), code)


def test_the_network_follows_the_pictures_size_and_natures_has_its_published_size():
    def weights(space, **values):
        settings, game = tried(env=partial(Noise, space), **values)
        shapes = weight_shapes(game.task(), settings.network)
        return game.task().spec.columns[0].shape, {name: int(np.prod(shape)) for name, shape in shapes.items()}

    shape, sizes = weights(box(10, 10, 4, dtype=np.bool_))
    assert shape == (10, 10, 4) and (sizes["pictures.0.0.weight"], sizes["hidden.0.weight"]) == (576, 1024 * 128)
    assert weights(box(210, 160, 3))[0] == (48, 48, 3)
    shape, sizes = weights(box(4, 100, 100), encoder="nature")
    assert shape == (4, 84, 84) and sum(n for name, n in sizes.items() if "output" not in name) == 1_684_128


def test_an_encoder_gets_whole_pictures_and_frames_are_not_stacked_unasked():
    settings, game = tried(env=partial(Noise, box(100, 60, 3)), encoder=lambda space: None)
    assert (game.task().spec.columns[0].shape, settings.network.cnn) == ((100, 60, 3), "none")


def test_raw_pictures_give_the_same_values_in_training_the_policy_and_onnx(tiny):
    space = Dict(
        camera=box(70, 90, 3),
        depth=Box(1e3, 1e4, (1, 22, 60), np.float64),
        walls=box(50, 9, dtype=np.bool_),
        fuel=Box(0, 1, (2,)),
        gear=Discrete(3),
    )
    env = partial(Noise, space)
    run = tiny({"replay.warmup": 50, "frame_stack": 2}, env=env, max_updates=8)
    run = flappy_apex.train(resume=run, env=env, max_updates=16, quiet=True)
    policy, played = run.policy, flappy_apex.make_env(run, env=env)
    assert {column.name: column.shape for column in policy.spec.columns}["observation.camera"] == (2, 48, 48, 3)

    engine = tried(env=env, frame_stack=2)[1].sleeping_engine(1, np.random.SeedSequence(0))
    engine.wake(0, seed=5)
    played.reset(seed=5)
    engine.step(np.array([1]))
    observation = played.step(1)[0]
    assert observation["camera"].shape == (2, 70, 90, 3) and observation in played.observation_space
    values = policy.q_values(observation)
    assert (values == policy.values(engine.observations)[:, 0]).all()
    feed = {f"observation.{name}": part[None] for name, part in observation.items()}
    _, exported = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString()).run(None, feed)
    assert exported[0] == pytest.approx(values, rel=1e-4, abs=1e-5)
    assert np.abs(policy.q_values(observation | {"camera": observation["camera"][..., ::-1]}) - values).max() > 1e-4


def test_a_replay_that_compresses_worse_than_expected_keeps_to_its_bytes(tiny, capsys):
    values = {"replay.gigabytes": 2e-4, "replay.warmup": 50, "network.cnn": "none", "max_updates": 200}
    run = tiny(values | {"flow.early_samples": 0}, env=Noise, env_kwargs={"blank": 20})
    assert 1.9e5 < max(row.get("replay_bytes", 0) for row in run.metrics()) <= 2e5
    assert run.summary["replay_size"] < 300 < 1000 < run.summary["steps"]
    assert flappy_apex.train(resume=run, max_updates=208).summary["updates"] == 208
    assert "Raise replay.gigabytes" in capsys.readouterr().out


def test_a_replay_that_would_not_fit_is_refused():
    settings, game = tried(env=Noise, replay={"capacity": 10**10})
    with pytest.raises(flappy_apex.InputError, match=r"replay.capacity \(10,000,000,000\).* needs 8,\d+\.\d GB"):
        make_experiment(settings, game=game)


@starts_ray
@pytest.mark.slow
def test_colour_and_motion_are_learned_on_ray_through_a_kill_of_each_role(launch):
    values = {"env": "tests.flappy_games.gym.toys:Drift", "frame_stack": 2, "seed": 1, "actors": 2, "run_dir": "run"}
    process = launch(values | {"until": "budget", "checkpoint.seconds": 2}, env=environment(PYTHONPATH=ROOT))
    wait_until(lambda: summary_of("run")["updates"])
    for role in ("actor-0", "replay-0", "learner", "evaluator"):
        psutil.Process(summary_of("run")["workers"][role]["pid"]).kill()
    wait_until(lambda: len((now := summary_of("run"))["restarts_by_role"]) == 4 and now["best_score"] == 4)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 143
    assert flappy_apex.evaluate("run", env=values["env"], seed=9).mean > 3.6  # 2 without either colour or motion

    checkpoint = newest_checkpoint(RunFolder("run").checkpoints, print)
    record = transition_dtype(flappy_apex.load_policy("run").spec)
    rows = np.concatenate([unpack(checkpoint.read_part(*part))["rows"] for part in checkpoint.parts])
    records = as_records(decompress(rows, record.itemsize), record)
    stacks = np.stack([records["observation"], records["next_observation"]], axis=1)
    marks, steps = stacks[..., 0, 0, 2], stacks[..., 0, 1, 2].astype(int)  # (transitions, 2, frames)
    assert (marks == marks[:, :1, :1]).all() and len(np.unique(marks)) > 50
    assert (steps[..., 0] == np.maximum(steps[..., 1] - 1, 0)).all() and np.unique(steps).tolist() == [*range(6)]
