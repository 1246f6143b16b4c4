"""Angular super-resolution: making new views between those of a light field.

A model works on a *block*, a small square of adjacent views. "The paper" is Shi and Zhou's, which
introduces the network DDASR and the traversal of blocks, BTAS.
"""
