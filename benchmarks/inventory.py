"""A shop that orders stock each day, with a mask on what fits its shelves and an optimum that can be worked out.

Train on it with: flappy train --env benchmarks.inventory:Inventory
"""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

DAYS, SHELF, LARGEST_ORDER = 28, 24, 12
PRICE, COST, DELIVERY, STORAGE = 200, 90, 250, 12
DEMANDS = (3, 3, 4, 4, 7, 10, 2)  # the mean on each day of the week; demand is Poisson


def profit(stock, order, sold):
    """An order arrives before the shop opens. What is left at the end is worth nothing."""
    return PRICE * sold - COST * order - DELIVERY * (order > 0) - STORAGE * (stock + order - sold)


class Inventory(gymnasium.Env):
    observation_space = spaces.Dict(
        stock=spaces.Box(0, SHELF, (1,)), weekday=spaces.Discrete(7), days_left=spaces.Box(0, DAYS, (1,))
    )
    action_space = spaces.Discrete(LARGEST_ORDER + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.stock = self.missed = 0
        return self._observation(), {}

    def action_masks(self):
        return np.arange(LARGEST_ORDER + 1) <= SHELF - self.stock

    def step(self, order):
        if self.stock + order > SHELF:
            raise ValueError(f"{order} more do not fit beside {self.stock}")
        demand = self.np_random.poisson(DEMANDS[self.day % 7])
        sold = min(demand, self.stock + order)
        reward = float(profit(self.stock, order, sold))
        self.day, self.stock, self.missed = self.day + 1, self.stock + order - sold, self.missed + demand - sold
        return self._observation(), reward, self.day == DAYS, False, {"missed_sales": self.missed}

    def _observation(self):
        return observation(self.day, self.stock)


def observation(day, stock):
    return {"stock": np.float32([stock]), "weekday": day % 7, "days_left": np.float32([DAYS - day])}


def expected_return(policy=None):
    """Exactly, by dynamic programming: of a policy, or of the best one."""
    later = np.zeros(SHELF + 1)
    for day in reversed(range(DAYS)):
        mean = DEMANDS[day % 7]
        demands = np.arange(60)
        chances = np.array([math.exp(-mean) * mean**count / math.factorial(count) for count in demands.tolist()])
        now = np.zeros(SHELF + 1)
        for stock in range(SHELF + 1):
            mask = np.arange(LARGEST_ORDER + 1) <= SHELF - stock
            orders = np.flatnonzero(mask) if policy is None else np.array([policy(observation(day, stock), mask=mask)])
            sold = np.minimum(demands, stock + orders[:, None])
            now[stock] = (
                (profit(stock, orders[:, None], sold) + later[stock + orders[:, None] - sold]) @ chances
            ).max()
        later = now
    return float(later[0])
