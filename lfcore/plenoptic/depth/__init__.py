"""Depth maps of light fields, by a network or by the spinning parallelogram operator (SPO)."""
