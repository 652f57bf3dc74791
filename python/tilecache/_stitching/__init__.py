"""Puts a model's outputs back on the slide: as a TIFF, and as a picture."""
