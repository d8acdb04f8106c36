"""What passes between roles or goes to disk."""

import time

LOADED_AT = time.time()
"""Source that changed after this may differ from what this process runs."""
