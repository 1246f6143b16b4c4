"""The training loop, its data and the scoring of models."""
