"""The scorecard form of a protocol."""
