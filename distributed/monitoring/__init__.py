"""Metrics, the summary and the terminal."""
