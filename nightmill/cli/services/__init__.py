"""Commands that keep running. Each has a module, so that it loads only its own libraries."""
