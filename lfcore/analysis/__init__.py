"""Measurements on finished volumes: regions of interest, and their activity over time."""
