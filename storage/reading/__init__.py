"""The one reader of users' tables.

`source` snapshots the input, `layout` finds its format and header, `rows` streams its cells as
text, `shaping` filters and joins them, and
`sheet` types a column on request with `cells`, `numbers`, `dates` and `roles`.
"""

import lazy_loader

# So that `from nightmill import cells` finds them, and loads no other.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["cells", "dates", "numbers", "roles"])
