"""Learning code that several families share."""
