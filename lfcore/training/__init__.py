"""Training, fine-tuning and evaluation of models, around the one loop in `loop.py`."""
