"""A run's settings, and how they are read from flags and files."""
