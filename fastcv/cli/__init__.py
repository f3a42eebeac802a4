"""The `fastcv` command."""
