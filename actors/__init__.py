"""Play: exploration, n-step transitions and evaluation."""
