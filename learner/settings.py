"""Settings of the network and its training."""

from typing import Annotated, Literal

from pydantic import Field

from flappy_core.section import Listed, Section, Whole, setting

Sizes = Annotated[tuple[Annotated[Whole, Field(ge=1, le=8192)], ...], Listed]


class NetworkSettings(Section):
    layers: Sizes = setting((64, 64), "Sizes of the hidden layers.", max_length=32)
    activation: Literal["relu", "relu6", "hardtanh"] = setting("relu", "The hidden layers' activation.")
    dueling: Literal["mean", "max", "none"] = setting("mean", "What a dueling head subtracts from the advantages.")
    split_streams: bool = setting(False, "Give the value and the advantages a last hidden layer each.")
    convolutions: Sizes = setting((), "Channels of 2 x 2, stride 2 convolutions before the layers.", max_length=4)
    cnn: Literal["none", "auto", "nature"] = setting(
        "none", "Pictures: convolutions before the layers, chosen by each picture's size or Nature's."
    )
    layer_norm: bool = setting(False, "Put LayerNorm before each hidden layer's activation.")
    noise: float = setting(0.0, "Noisy network: the first scale of its factorised noise; 0 for none.", ge=0, le=10)
    atoms: Whole = setting(1, "Categorical (C51) head: its atoms; 1 for a plain Q-value.", ge=1, le=1001)
    value_min: float = setting(-5.0, "Categorical head: the lowest return.", ge=-1e9, le=1e9)
    value_max: float = setting(5.0, "Categorical head: the highest return.", ge=-1e9, le=1e9)

    @property
    def plain_stack(self) -> bool:
        """Whether, with no encoder, the trained network is linear layers and their activations alone."""
        return not (self.convolutions or self.layer_norm or self.cnn != "none")


class LearnerSettings(Section):
    batch_size: Whole = setting(512, "Transitions in an update.", ge=1, le=65_536)
    double: bool = setting(True, "Pick the next action with the online network (double DQN).")
    consistent: bool = setting(
        False,
        "Where an observation leads back to itself, bootstrap from the same action (consistent Bellman operator).",
    )
    action_gap: float = setting(
        0.0,
        "Advantage learning: lower a plain Q-value's target by this share of its lag behind the best action's.",
        ge=0,
        lt=1,
    )
    loss: Literal["huber", "squared"] = setting("huber", "The built-in loss on a plain Q-value's error.")
    learning_rate: float = setting(6e-3, "Adam's first learning rate.", gt=0, le=1e30)
    warmup_updates: Whole = setting(0, "Updates over which the learning rate first rises from 0.", ge=0, le=10**15)
    final_rate_share: float = setting(0.05, "The share of it that is left after the decay.", gt=0, le=1)
    decay_updates: Whole = setting(14_000, "Updates over which the learning rate falls linearly.", ge=1, le=10**15)
    weight_decay: float = setting(0.0, "Decoupled weight decay, as in AdamW.", ge=0, le=1)
    max_grad_norm: float | None = setting(None, "Scale a gradient down to this norm where it is larger.", gt=0)
    amsgrad: bool = setting(False, "Use Adam's AMSGrad variant.")
    target_update: Literal["soft", "hard"] = setting("soft", "Blend the target network in, or copy it periodically.")
    target_rate: float = setting(0.05, "Soft update: the online network's share in each blend.", gt=0, le=1)
    target_period: Whole = setting(50, "Hard update: the updates or episodes between copies.", ge=1, le=10**15)
    target_unit: Literal["updates", "episodes"] = setting("updates", "Hard update: what its period counts.")
    average_rate: float = setting(
        0.01, "Evaluated and saved weights are a running average with this rate; 1 for the latest.", gt=0, le=1
    )
    scale_observations: bool = setting(
        False, "Centre and scale each of the observation's numbers as the replay shows it."
    )
    scale_returns: bool = setting(
        False, "Learn in units that follow the Q-values (PopArt). Not for a categorical head."
    )
    bfloat16: bool = setting(True, "Train `network.cnn` in bfloat16, where the hardware has it. Weights stay float32.")
    skip_background: bool = setting(
        True, "On one CPU thread, convolve only where a picture differs from the usual. Only the rounding differs."
    )
    cuda_graph: bool = setting(True, "On a GPU, capture the whole update and launch it as one.")
    threads: Whole = setting(1, "CPU threads for torch. More help only large networks.", ge=1, le=256)

    @property
    def fits_tiles(self) -> bool:
        """Whether `learner.compiled.tiles` can do the matrix products, on any CPU."""
        return self.threads == 1 and self.batch_size % 64 == 0
