"""Observations keep their structure and each column's dtype, from the environment to the stored policy."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

import flappy_apex
from flappy_apex.onnx_export import to_onnx
from flappy_core.codec import unpack
from flappy_core.errors import InputError
from flappy_core.storage.checkpoints import newest_checkpoint
from flappy_core.transitions import as_records, transition_dtype
from flappy_games.gym.spaces import spec_of, stacked_space
from tests.support import a_game, seed

STAMP = 1_700_000_000.0  # float32 cannot tell this from its neighbours
SPACE = spaces.Dict(
    picture=spaces.Box(0, 255, (3, 3), np.uint8),
    inner=spaces.Dict(
        stamp=spaces.Box(-np.inf, np.inf, (1,), np.float64),
        pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(1)]),
    ),
    hand=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(4)]),
    flag=spaces.Box(0, 1, (), np.bool_),
)


class Cues(gymnasium.Env):
    """Ten rounds, with a point for naming the bit that one column of the observation shows."""

    observation_space, action_space = SPACE, spaces.Discrete(2)

    def __init__(self, cue="stamp"):
        self.cue = cue

    def show(self):
        bits = dict(zip(("picture", "stamp", "pair", "hand", "flag"), self.np_random.integers(2, size=5), strict=True))
        self.right = bits[self.cue]
        return {
            "picture": np.eye(3, dtype=np.uint8) * np.uint8(255 * bits["picture"]),
            "inner": {"stamp": np.array([STAMP + bits["stamp"]]), "pair": (bits["pair"] - 1, np.ones(1, np.int8))},
            "hand": (1, 3 * bits["hand"]),
            "flag": np.array(bits["flag"], np.bool_),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rounds = 0
        return self.show(), {}

    def step(self, action):
        self.rounds += 1
        reward = float(action == self.right)
        return self.show(), reward, self.rounds == 10, False, {}


LEARN = {"env": Cues, "serial": True, "seed": 1, "quiet": True, "target_score": 10, "max_updates": 3000}


def some_observations(count):
    env = Cues()
    return [env.reset(seed=number)[0] for number in range(count)]


@pytest.mark.parametrize("cue", ["picture", "stamp", "pair", "hand", "flag"])
def test_each_column_is_learned_from_and_exported(cue):
    run = flappy_apex.train(env_kwargs={"cue": cue}, actor={"n_step": 1, "discount": 0}, **LEARN)
    assert run.outcome == "solved"
    policy, envs = run.policy, gymnasium.vector.SyncVectorEnv([lambda: Cues(cue)] * 20)
    batch = envs.reset(seed=0)[0]
    assert policy(batch).tolist() == policy(some_observations(20)).tolist() == list(envs.get_attr("right"))
    assert [policy(one) for one in some_observations(20)] == policy(batch).tolist()
    inputs = {column.name: np.asarray(column.pick(batch), column.dtype) for column in policy.spec.columns}
    exported = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(exported[1], policy.q_values(batch), atol=1e-5)


def test_the_replay_holds_each_column_in_its_own_dtype(tiny):
    run = tiny(env=Cues)
    checkpoint = newest_checkpoint(run.path / "checkpoints", print)
    rows = unpack(checkpoint.read_part(0, 0))["rows"]
    stored = as_records(rows, transition_dtype(run.policy.spec))["next_observation"]
    assert {name.partition(".")[2]: stored[name].dtype.name for name in stored.dtype.names} == {
        "picture": "uint8",
        "inner.stamp": "float64",
        "inner.pair.0": "int64",
        "inner.pair.1": "int8",
        "hand": "int64",
        "flag": "bool",
    }
    assert set(stored["observation.inner.stamp"].ravel()) == {STAMP, STAMP + 1}
    assert rows.shape[1] <= 2 * 64 + 16


class Reads(nn.Module):
    def __init__(self, space):
        super().__init__()
        assert space == SPACE
        self.convolution = nn.Conv2d(1, 4, 3)

    def forward(self, x):
        shapes = [x["picture"].shape[1:], x["inner"]["pair"][0].shape[1:], x["hand"].shape[1:], x["flag"].shape[1:]]
        assert shapes == [(3, 3), (), (2,), ()] and type(x["inner"]["pair"]) is tuple
        assert x["picture"].dtype == x["hand"].dtype == x["flag"].dtype == torch.float32
        return torch.cat([self.convolution(x["picture"][:, None] / 255).flatten(1), x["flag"][:, None]], 1)


def test_an_encoder_gets_the_environments_own_shape_as_float32(monkeypatch):
    monkeypatch.setitem(globals(), "STAMP", 0.0)
    run = flappy_apex.train(env_kwargs={"cue": "picture"}, encoder=Reads, actor={"n_step": 1, "discount": 0}, **LEARN)
    assert run.outcome == "solved"
    one = some_observations(1)[0]
    inputs = {column.name: np.asarray(column.pick(one), column.dtype)[None] for column in run.policy.spec.columns}
    exported = onnxruntime.InferenceSession(to_onnx(run.policy).SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(exported[1][0], run.policy.q_values(one), atol=1e-5)


def test_frames_stack_in_every_column():
    game = a_game(env=Cues, frame_stack=3)
    task, engine, plain = game.task(), game.engine(2, seed()), a_game(env=Cues).engine(2, seed())
    frames = [plain.observations.copy()] * 2
    for each in (engine, plain):
        each.step(np.zeros(2, np.int64))
    frames.append(plain.observations)
    assert spec_of(stacked_space(SPACE, 3)) == task.spec == engine.spec
    for column in task.spec.columns:
        expected = np.stack([frame[column.name] for frame in frames], axis=1).reshape(2, *column.shape)
        np.testing.assert_equal(engine.observations[column.name], expected)
    single = a_game(env=Cues).task()
    features = np.hstack([single.features(single.spec, frame) for frame in frames])
    np.testing.assert_equal(np.sort(task.features(task.spec, engine.observations)), np.sort(features))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"inner": {}}, "lacks inner"),
        ({"picture": np.zeros((3, 4))}, r"observation.picture of shape \(3, 3\)"),
        ({"picture": np.full((3, 3), 0.5)}, "0.5, which is not a uint8"),
        ({"picture": np.zeros((2, 3, 3))}, "batches of different sizes"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused_by_its_column(change, complaint):
    with pytest.raises(InputError, match=complaint):
        spec_of(SPACE).read(some_observations(1)[0] | change)


def wide(values, actions):
    class Wide(gymnasium.Env):
        observation_space, action_space = spaces.Box(-1, 1, (values,)), spaces.Discrete(actions)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.float32(self.np_random.uniform(-1, 1, values)), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    return Wide()


@pytest.mark.parametrize("sizes", [{"values": 5000, "actions": 2}, {"values": 2, "actions": 5000}])
def test_a_policy_is_hardly_larger_than_its_weights(tiny, sizes):
    run = tiny({"replay.capacity": 300}, env=wide, env_kwargs=sizes, max_updates=2)
    assert 4 * 16 * 5000 < (run.path / "policy.msgpack").stat().st_size < 4 * 20 * 5000 + 4000
