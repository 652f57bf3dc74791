"""Reads the lists of patch locations that users give: arrays, CSV tables and .h5 files."""
