"""Where roles run: in this process, or on Ray."""
