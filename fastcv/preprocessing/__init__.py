"""A pipeline, read into stages, and the work on X that those stages leave to do."""
