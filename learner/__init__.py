"""Learn: networks, losses, target updates and weight export. Nothing here imports Ray."""
