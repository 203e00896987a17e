"""Connect a plant to a kernloop daemon."""
