"""The public functions. Each is thin: it reads its arguments and calls the runner."""
