"""Click-through prediction."""
