"""From files and cells to numbers and labels."""
