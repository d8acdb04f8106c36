"""An illegal action is never sent, wherever the mask comes from."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import flappy_apex
from flappy_apex.onnx_export import exported_inputs, to_onnx
from flappy_core.errors import FlappyError, InputError
from flappy_core.messages import Progress, Transitions
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_core.transitions import as_records, transition_dtype
from learner.batches import Batch
from learner.losses import QLoss
from learner.settings import LearnerSettings
from tests.actors.test_actor import flappy_actor
from tests.flappy_games.gym.toys import BRIEF, QUICK, cue_with, learns

SOURCES = ["observation", "info", "method"]


def masked(source, inner, actions, width):
    class Masked(gymnasium.Env):
        """Random observations and masks, for four steps. Any illegal action raises."""

        action_space = actions
        observation_space = inner
        if source == "observation":
            observation_space = spaces.Dict(seen=inner, action_mask=spaces.MultiBinary(width))

        def draw(self):
            counts = np.ravel(getattr(actions, "nvec", width))
            parts = [self.np_random.permutation(np.arange(n) <= self.np_random.integers(n)) for n in counts]
            self.parts, self.mask = parts, np.int8(np.concatenate(parts))
            inner.seed(int(self.np_random.integers(2**31)))
            observation = inner.sample()
            if source == "observation":
                observation = {"seen": observation, "action_mask": self.mask}
            return observation, {"action_mask": self.mask} if source == "info" else {}

        def allows(self, action):
            numbers = np.ravel(action - actions.start)
            return action in actions and (source is None or all(p[n] for p, n in zip(self.parts, numbers, strict=True)))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps = 0
            return self.draw()

        def step(self, action):
            assert self.allows(action)
            self.steps += 1
            observation, info = self.draw()
            return observation, float(np.sum(action)), False, self.steps == 4, info

    if source == "method":
        Masked.action_masks = lambda self: self.mask.astype(bool)
    return Masked


shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
dtypes = st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int16, np.uint32, np.int64, np.bool_])
leaves = st.one_of(
    st.builds(lambda shape, dtype: spaces.Box(0, 1 if dtype is np.bool_ else 100, shape, dtype), shapes, dtypes),
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 5), st.integers(-3, 3)),
    st.builds(lambda shape: spaces.MultiDiscrete(np.full(shape or 1, 3), start=np.full(shape or 1, -1)), shapes),
    st.builds(lambda shape: spaces.MultiBinary(shape or 2), shapes),
)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["a", "b c", "é", "0"]), inner, min_size=1, max_size=3).map(spaces.Dict)
    ),
    max_leaves=5,
)
action_spaces = st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 5), st.integers(-2, 2)) | (
    st.lists(st.integers(1, 3), min_size=1, max_size=3).map(lambda n: spaces.MultiDiscrete(n, start=[1] * len(n)))
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(nested, action_spaces, st.sampled_from([None, *SOURCES]))
def test_any_space_trains_resumes_loads_and_exports_with_equal_legal_actions(inner, actions, source):
    make = masked(source, inner, actions, int(np.sum(getattr(actions, "nvec", None) if actions.shape else actions.n)))
    small = {"actors": 1, "learner": {"batch_size": 64}, "replay": {"warmup": 16}, "network": {"layers": [8]}}
    first = flappy_apex.train(env=make, **BRIEF | small | {"max_updates": 4})
    run = flappy_apex.train(env=make, resume=first, max_updates=20, quiet=True)
    assert (run.summary["updates"], run.summary["restarts"]) == (20, 0)
    policy, env = flappy_apex.load_policy(run), make()
    session = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
    for seed in range(8):
        observation, _ = env.reset(seed=seed)
        beside = source in ("info", "method")
        action = policy(observation, mask=env.mask) if beside else policy(observation)
        columns = zip(policy.spec.columns, exported_inputs(policy), strict=True)
        inputs = {to.name: np.asarray(c.pick(observation), to.dtype).reshape(1, *to.shape) for c, to in columns}
        if beside:
            assert session.run(None, inputs)[0][0].tolist() == np.asarray(policy(observation)).tolist()
            inputs["action_mask"] = np.all(np.meshgrid(*env.parts, indexing="ij"), axis=0).reshape(1, -1)
        assert env.allows(action) and session.run(None, inputs)[0][0].tolist() == np.asarray(action).tolist()


def test_a_stacked_observation_takes_its_latest_mask():
    make = masked("observation", spaces.Discrete(2), spaces.Discrete(3), 3)
    policy = flappy_apex.train(env=make, frame_stack=2, **BRIEF).policy
    session = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
    for legal in range(3):
        observation = {"seen": np.array([0, 1]), "action_mask": np.int8([1, 1, 1, *np.eye(3)[legal]])}
        inputs = {f"observation.{name}": part[None] for name, part in observation.items()}
        assert policy(observation) == session.run(None, inputs)[0][0] == legal


class Toll(gymnasium.Env):
    """Action 1 pays 10 where it is legal, which it is only at an episode's start. The observation never says which."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, last_mask=(1, 0)):
        self.last_mask = last_mask

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {"action_mask": [1, 1]}

    def step(self, action):
        self.steps += 1
        return 0, 10.0 * action, False, self.steps == 2, {"action_mask": self.last_mask if self.steps == 2 else [1, 0]}


def plain_dqn(batch, online, target):
    later = target(batch.next_observations).where(batch.next_masks, -torch.inf).amax(1)
    errors = (
        online(batch.observations).gather(1, batch.actions[:, None])[:, 0] - batch.returns - batch.discounts * later
    )
    assert batch.masks.gather(1, batch.actions[:, None]).all()
    return errors**2, errors.abs()


@pytest.mark.parametrize(
    "changes",
    [{}, {"learner.double": False}, {"loss": plain_dqn}, {"network.atoms": 31}, {"env_kwargs": {"last_mask": [0, 0]}}],
)
def test_targets_and_time_limits_bootstrap_from_legal_actions_only(changes):
    values = {"actor.n_step": 1, "actor.discount": 0.5, "actor.reward_scale": 1} | changes
    run = flappy_apex.train(env=Toll, max_updates=700, **QUICK | values)
    assert run.policy.q_values(0) == pytest.approx([0, 10], abs=0.5)  # unmasked targets give 10 and 20


def test_an_actors_first_priorities_keep_to_the_mask():
    actor = flappy_actor(games=1, steps=2, game={"env": Toll}, n_step=1, discount=0.5)
    sent = Transitions.unpack(actor.play(Policy.of_layers([Layer.of([[0, 2], [0, 8]])]).pack(), Progress())[1])
    assert sent.priorities.tolist() == [10 + 2 / 2 - 8, 2 - 2 / 2]
    records = as_records(sent.rows, transition_dtype(actor._engine.spec, 2))
    assert records["mask"].tolist() == [[1, 1], [1, 0]] and records["next_mask"].tolist() == [[1, 0]] * 2


@pytest.mark.parametrize("from_round", [0, 7])
def test_an_empty_mask_is_an_error_unless_the_episode_has_ended(from_round):
    with pytest.raises(FlappyError, match="allows no action"):
        flappy_apex.train(env=cue_with(info=lambda self: {"action_mask": [self.round < from_round] * 2}), **BRIEF)
    assert learns(cue_with(info=lambda self: {"action_mask": [self.round < 10] * 2})).outcome == "solved"


@pytest.mark.parametrize(
    ("mask", "complaint"), [([1, 1, 1], "need 2 values"), ([0, -np.inf], "only 1 for a legal"), ([0, 0], "no action")]
)
def test_a_bad_mask_is_named_in_training_and_by_the_policy(mask, complaint):
    env = cue_with(action_masks=lambda _: mask)
    with pytest.raises(InputError, match=complaint):
        flappy_apex.train(env=env, **BRIEF)
    with pytest.raises(InputError, match=complaint):
        flappy_apex.train(env=env, action_masks=False, **BRIEF).policy([0, 0], mask=mask)


def test_taxi_never_gets_an_illegal_action_and_its_policy_runs_without_a_mask():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    run = flappy_apex.train(env="Taxi-v4", wrappers=[Strict], **BRIEF)
    assert run.summary["restarts"] == 0 and run.policy(328) in range(6)
    assert run.policy([328, 328], mask=np.eye(6)[[4, 1]]).tolist() == [4, 1]


class Door(gymnasium.Env):
    """Action 0 does nothing, and action 1 ends the episode with a point."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), action == 1, False, {}


@pytest.mark.parametrize(("consistent", "idle"), [(True, 0), (False, 0.5)])
def test_an_action_that_changes_nothing_is_valued_as_if_repeated(consistent, idle):
    values = {"learner.consistent": consistent, "actor.n_step": 1, "actor.discount": 0.5}
    run = flappy_apex.train(env=Door, max_updates=700, **QUICK | values)
    assert run.policy.q_values(0) == pytest.approx([idle, 1], abs=0.05)


def test_advantage_learning_measures_a_lag_behind_the_best_legal_action():
    zeros, masks = torch.zeros(1), torch.tensor([[True, True], [True, True], [False, True]])
    batch = Batch(torch.tensor([[0]]), zeros, zeros, zeros, masks, torch.empty(0, 0), [])
    loss = QLoss(LearnerSettings(double=False, action_gap=0.5))
    _, fit = loss.fit(torch.tensor([[0.0], [4.0], [100.0]]), torch.zeros(3, 1), batch)
    assert fit.errors.item() == 2
