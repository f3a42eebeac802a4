"""The `fastcv` command. `main` runs the function `command` of the module named like the command."""
