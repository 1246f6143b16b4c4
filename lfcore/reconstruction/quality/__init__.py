"""The checks on a volume: its misfit, inter-class detection (ICD), and the verdict."""
