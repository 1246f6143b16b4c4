"""Simulated specimens and sensors."""
