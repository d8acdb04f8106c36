"""Store and sample transitions."""
