"""Refocusing, Richardson-Lucy deconvolution and TCD."""
