"""The losses of a log mean t, as the cascade's passes."""
