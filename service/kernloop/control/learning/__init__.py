"""The learner: from a record to a model and the tuning that suits it, off the step path."""
