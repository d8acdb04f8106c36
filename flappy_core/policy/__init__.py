"""A trained network, stored and run without torch."""
