"""The model of a trial's outcome."""
