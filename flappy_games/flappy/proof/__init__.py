"""Exact answers about PLE's game: whether a policy can crash, and whether a level can be survived."""
