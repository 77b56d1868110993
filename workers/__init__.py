"""The Celery app: sends, claims, runs and commits chunks, and recovers lost ones."""
