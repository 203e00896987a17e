"""The `kernloop` command."""
