"""Fitting the shortcuts on the judge's own verdicts, and withdrawing them if they lose too much."""
