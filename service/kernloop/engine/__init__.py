"""The step process, and everything on disk. Other processes reach it through `handle.Engine`.

serving/    One sample: port (socket) -> answer (frames, leases) -> slot (step, record) -> ring.
            Between samples: server (JSON, refusals, waits), loops (the parent's calls), tasks.
storage/    In the engine: recorder -> ring. In the parent: writer (ring -> files), history, export.
            From the disk: journal -> records -> recovery, replay.
learning/   refits, changes (what is too heavy for the step thread) -> learner (queues) -> worker.
"""
