"""Depth maps of light fields, by the learned method or by SPO."""
