"""What all parts of the package use: argument checks, paths and URLs, warnings and progress."""
