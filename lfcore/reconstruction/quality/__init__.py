"""Whether a volume can be trusted: inter-class detection (ICD), the checks and the verdict."""
