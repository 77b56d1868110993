"""Settings, the database, artifacts, the model registry and users' tables."""
