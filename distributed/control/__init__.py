"""The driver's loop, which tells each role what to do next."""
