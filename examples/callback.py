"""Log each evaluation to a CSV file, and stop once the score no longer improves."""

import csv

import flappy_apex


class LogAndStop:
    def __init__(self, file, patience):
        self.writer, self.patience = csv.writer(file), patience
        self.writer.writerow(["updates", "score"])
        self.best, self.waited = float("-inf"), 0

    def __call__(self, row):
        if row["kind"] != "evaluation":
            return False
        self.writer.writerow([row["policy_updates"], row["score"]])
        self.waited = 0 if row["score"] > self.best else self.waited + 1
        self.best = max(self.best, row["score"])
        return self.waited >= self.patience


if __name__ == "__main__":
    with open("scores.csv", "w", newline="") as file:
        run = flappy_apex.train(env="CartPole-v1", until="budget", serial=True, seed=1, callback=LogAndStop(file, 4))
    print(run.outcome, run.best_score)
