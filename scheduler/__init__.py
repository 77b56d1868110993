"""Schedules, and the Celery beat scheduler that turns them into jobs."""
