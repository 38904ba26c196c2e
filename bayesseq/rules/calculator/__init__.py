"""A rule as one offline page."""
