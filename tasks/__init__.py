"""What jobs are, the five families, and the learning code that they share."""
