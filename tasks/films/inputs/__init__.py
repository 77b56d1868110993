"""From a catalogue, or pairs of text and summary, to words and arrays."""
