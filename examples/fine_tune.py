"""Prove the default level, then start from that policy on a narrower gap."""

import flappy_apex

if __name__ == "__main__":
    easy = flappy_apex.train(serial=True, seed=1)
    hard = flappy_apex.train(init_from=easy, pipe_gap=84, serial=True, seed=1)
    print(hard.outcome, hard.summary["updates"])
