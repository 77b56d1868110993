"""Each module has `measure()`, which yields rows of the table that `./run bench` prints."""
