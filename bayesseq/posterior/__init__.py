"""What the fits of studies and trials share."""
