"""What passes between roles or goes to disk."""
