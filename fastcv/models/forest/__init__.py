"""Random forests under leave-one-out. docs/forests.md has the argument."""
