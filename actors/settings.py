"""Settings of the actors and the evaluator."""

from typing import Literal

from flappy_core.section import Section, Whole, setting


class ExplorationSettings(Section):
    schedule: Literal["ladder", "exponential", "linear"] = setting(
        "ladder", "A fixed epsilon for each actor, or one for all that decays."
    )
    base: float = setting(0.4, "Ladder: the first actor's epsilon.", ge=0, le=1)
    spread: float = setting(7.0, "Ladder: the last actor's epsilon is base ** (1 + spread).", ge=0, le=100)
    opening: Whole = setting(0, "Ladder: the steps over which every epsilon first falls from 1.", ge=0, le=10**15)
    start: float = setting(1.0, "Exponential and linear: the first epsilon.", ge=0, le=1)
    end: float = setting(0.05, "Exponential and linear: the last epsilon.", ge=0, le=1)
    decay: float = setting(0.999995, "Exponential: the factor for each step or episode.", gt=0, le=1)
    horizon: Whole = setting(200_000, "Linear: the steps or episodes from start to end.", ge=1, le=10**15)
    persistence: float = setting(
        0.0,
        "Share of episodes in which a random action is held: for k steps or more, once in k (ez-greedy).",
        ge=0,
        le=1,
    )
    unit: Literal["steps", "episodes"] = setting("steps", "What the decay counts, over the whole run.")


class ActorSettings(Section):
    games: Whole = setting(64, "Games that each actor plays at once.", ge=1, le=65_536)
    n_step: Whole = setting(5, "Steps of reward in a transition.", ge=1, le=100)
    cut_returns: bool = setting(
        False, "End a return before a random action against the policy, and where an observation comes back."
    )
    discount: float = setting(0.99, "Discount for each step.", ge=0, le=1)
    time_limit: Whole | None = setting(1000, "Steps after which a training episode is cut short.", ge=1, le=10**15)
    episodic_life: bool = setting(False, "Atari: end a return where a life is lost. The game and its score go on.")
    clip_rewards: bool = setting(False, "Shaping: hold each reward between -1 and 1. Scores stay unclipped.")
    reward_scale: float = setting(1.0, "Shaping: the factor on the game's own rewards.", gt=0, le=1e6)
    survival_bonus: float = setting(0.0, "Shaping: reward added to each step without a crash.", ge=-1e6, le=1e6)
    centring_bonus: float = setting(
        0.0, "Shaping: weight of a potential that is highest in the middle of the next gap.", ge=0, le=1e6
    )
    rehearsal: float = setting(
        0.25, "Share of games that restart shortly before the crashes that the proof's check finds.", ge=0, le=0.9
    )
    rehearsal_checks: Whole = setting(8, "The latest checks whose crashes are rehearsed.", ge=1, le=1000)
    rehearsal_steps: Whole = setting(100, "Length of those restarted episodes.", ge=1, le=10**6)


class EvaluationSettings(Section):
    every: Whole = setting(
        512, "Least updates between two evaluations, but for the few that start the curve.", ge=1, le=10**15
    )
    lead: Whole | None = setting(
        None, "Updates after which the learner waits for an evaluation that is under way; none for never.", ge=1
    )
    episodes: Whole = setting(100, "Greedy games in an evaluation.", ge=1, le=100_000)
    picking_episodes: Whole | None = setting(
        None, "The most games for picking the best policy; solving and the final score still use all.", ge=1, le=100_000
    )
    share: float | None = setting(
        None,
        "The most of a run's steps that picking the best policy takes. Its games then grow with the run.",
        gt=0,
        lt=1,
    )
    proof_states: Whole = setting(2 * 10**9, "States after which a check gives up.", ge=1, le=10**15)
