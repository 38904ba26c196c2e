"""The diagnostic workflow: from draws of the risk to fronts, protocols and comparisons."""
