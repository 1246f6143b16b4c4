"""The samples that TCD learns from: simulated frames, and measured ones."""
