"""The step process, and everything on disk. Other processes reach it through `handle.Engine`."""
