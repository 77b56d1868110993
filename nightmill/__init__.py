"""Batch machine-learning jobs on Celery. `__init__.pyi` lists all that a job's author needs."""

import lazy_loader

# Each name loads on first use, so that `nightmill --help` waits for no library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
