"""Action values for actions that have features: amounts, and the items of a catalogue."""
