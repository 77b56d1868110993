"""What a job is: flows, steps and their replay, parameters, and submission."""
