"""Training scene flow: its samples, losses and scores."""
