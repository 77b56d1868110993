"""From sheets of loans to one array of classes by months."""
