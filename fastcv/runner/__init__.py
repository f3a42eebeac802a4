"""Request -> folds -> an engine or refits -> responses and scores."""
