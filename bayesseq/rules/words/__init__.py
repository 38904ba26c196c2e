"""Rules in words that a clinician can read."""
