"""The one reader of users' tables.

`source` snapshots the input, `layout` finds its format and header, `rows` streams its cells as
text, and `sheet` types a column on request with `cells`, `numbers`, `dates` and `roles`.
"""
