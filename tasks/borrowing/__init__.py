"""Library borrowing forecasts."""
