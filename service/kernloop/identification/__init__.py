"""Models from records: reading a log, choosing and fitting a model, and the model file."""
