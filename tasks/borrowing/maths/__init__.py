"""The calendar and the forecasting methods, as plain functions over arrays."""
