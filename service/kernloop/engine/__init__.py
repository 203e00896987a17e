"""The step process, and everything on disk. Other processes reach it through `handle.Engine`.

One sample:     server (socket) -> answer (frames, leases) -> slot (step, record) -> ring
Between them:   loops (the parent's calls), refits -> learner, recorder (commands, checkpoints)
In the parent:  writer (ring -> files), history, export
From the disk:  journal -> records -> recovery, replay
"""
