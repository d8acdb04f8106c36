"""One module for each `flappy` command."""
