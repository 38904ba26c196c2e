"""From a trial to a treatment rule: the fit, each draw's own rule, and the one to adopt."""
