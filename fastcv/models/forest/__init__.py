"""Random forests under leave-one-out. docs/methods/forests.md has the argument."""
