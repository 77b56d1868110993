"""Similar films."""
