"""The chunks of `films.similar` and `films.summariser`."""
