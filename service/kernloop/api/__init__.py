"""The management process: REST, metrics and the dashboard."""
