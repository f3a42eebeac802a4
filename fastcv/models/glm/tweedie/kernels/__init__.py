"""The passes over X for the losses of a log mean t."""
