"""The live view without its window: a source feeds the recorder and a preview in 3D.

`session.py` starts three threads. The feed (`feed.py`, `playback.py`) owns the source, and hands
every frame to the recorder and the newest to the preview. The preview (`preview.py`) reconstructs
it (`reconstructors.py`) at a level of detail that holds a rate (`detail.py`). The queue worker
(`queue_worker.py`) collects unfamiliar frames for fine-tuning.
"""
