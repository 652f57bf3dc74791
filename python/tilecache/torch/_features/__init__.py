"""Extracts a file of features for each slide."""
