"""What any layer may use: errors, messages, safe files, threads and small numerical tools."""
