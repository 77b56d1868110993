"""Reports, the dashboard, the HTTP API and the model server."""
