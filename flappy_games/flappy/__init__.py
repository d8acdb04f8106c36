"""PLE's Flappy Bird."""
