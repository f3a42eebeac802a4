"""One package for each family of models. docs/architecture.md shows how to add one."""
