"""Play: exploration, n-step transitions, evaluation and proof."""
