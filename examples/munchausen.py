"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020) as a loss of your own."""

import torch
from torch.nn import functional

import flappy_apex

TEMPERATURE, SCALING, LEAST_BONUS = 0.03, 0.9, -1  # the paper's


def munchausen(batch, online, target):
    """The return gains the log-probability of the action taken, and bootstraps from a soft maximum."""
    taken = batch.actions[:, None]
    now = target(batch.observations).where(batch.masks, -torch.inf)
    later = target(batch.next_observations).where(batch.next_masks, -torch.inf)
    log_policy = functional.log_softmax(now / TEMPERATURE, dim=1)
    bonus = SCALING * (TEMPERATURE * log_policy.gather(1, taken)[:, 0]).clamp(LEAST_BONUS, 0)
    soft_value = TEMPERATURE * torch.logsumexp(later / TEMPERATURE, dim=1)
    wanted = batch.returns + bonus + batch.discounts * soft_value
    values = online(batch.observations).gather(1, taken)[:, 0]
    return functional.huber_loss(values, wanted, reduction="none"), (values - wanted).abs()


if __name__ == "__main__":
    run = flappy_apex.train(env="CartPole-v1", loss=munchausen, serial=True, seed=1)
    print(run.outcome, run.best_score)
