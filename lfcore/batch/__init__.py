"""Batch jobs: from files of frames to files of volumes, resumably. See docs/batch.md."""
