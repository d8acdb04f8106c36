"""Score policies on the bars game beside the stable baseline and a player who knows every bar in advance."""

import argparse

import numpy as np

import flappy_apex
from flappy_games.bars import engine as bars
from flappy_games.settings import GameSettings

STEPS = 1000


def courses(episodes, seed):
    """Bars come the same way whatever the bird does, so an engine that is never reset shows the whole course.

    Gives, for each game and step, the heights that crash and the points for surviving it.
    """
    engine = bars.BarsEngine(GameSettings(env="bars"), episodes, np.random.SeedSequence(seed))
    deadly, points = np.zeros((episodes, STEPS, bars.UNITS + 1), bool), np.zeros((episodes, STEPS))
    glide = np.zeros(episodes, np.int64)
    for step in range(STEPS):
        before = engine.get_state()
        for height in range(bars.UNITS + 1):  # ask the engine, with the bird about to arrive at each height
            engine.set_state(before)
            engine.state[:, bars.HEIGHT], engine.state[:, bars.VELOCITY] = height, 1
            result = engine.step(glide)
            deadly[:, step, height] = result.terminated
            points[:, step] = np.maximum(points[:, step], result.rewards)
    return deadly, points


def best_scores(deadly, points):
    """Follow every height and velocity that some way of playing reaches, until there is none."""
    fastest = 7  # any faster, and a bird has crossed the whole square
    birds = np.zeros((len(points), bars.UNITS + 1, 2 * fastest + 1), bool)
    birds[:, bars.UNITS // 2, fastest] = True
    scores, alive = np.zeros(len(points)), np.ones(len(points), bool)
    for step in range(STEPS):
        pushed = np.roll(birds, 1, axis=2) | np.roll(birds, -1, axis=2)
        padded = np.pad(pushed, ((0, 0), (fastest, fastest), (0, 0)))
        for index in range(2 * fastest + 1):
            birds[:, :, index] = padded[:, 2 * fastest - index :][:, : bars.UNITS + 1, index] & ~deadly[:, step]
        survived = birds.any((1, 2))
        scores += alive * np.where(survived, points[:, step], -1)
        alive = survived
    return scores


def stable_scores(episodes, seed):
    engine = bars.BarsEngine(GameSettings(env="bars"), episodes, np.random.SeedSequence(seed))
    scores, playing = np.zeros(episodes), np.ones(episodes, bool)
    for _ in range(STEPS):
        step = engine.step(bars.stable_actions(engine.observations))
        scores += step.rewards * playing
        playing &= ~step.terminated
        if not playing.any():
            break
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    ceiling = best_scores(*courses(options.episodes, options.seed))
    for name, scores in (
        ("knows the course", ceiling),
        ("stable baseline", stable_scores(options.episodes, options.seed)),
    ):
        print(f"{name}: {scores.mean():.2f} +- {scores.std():.2f}")
    for run in options.runs:
        scores = flappy_apex.evaluate(run, options.episodes, options.seed)
        print(f"{run}: {scores.mean:.2f} +- {scores.std:.2f}")


if __name__ == "__main__":
    main()
