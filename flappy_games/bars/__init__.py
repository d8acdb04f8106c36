"""The bars game."""
