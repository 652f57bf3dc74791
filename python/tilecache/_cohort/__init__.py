"""From a folder of slides to patch locations, with each slide's label, mask and tissue."""
