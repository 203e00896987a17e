"""What is learned: one-step models of a plant, and their estimators."""
