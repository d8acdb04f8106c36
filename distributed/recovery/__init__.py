"""Checkpoints, mirrors and resuming."""
