"""The papers' own estimators, to compare against."""
