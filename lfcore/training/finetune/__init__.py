"""Fine-tuning on a user's own frames: their queue, the run, and the history of its models."""
