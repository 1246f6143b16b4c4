"""Readers, writers and the cache."""
