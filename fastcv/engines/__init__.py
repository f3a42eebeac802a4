"""One module or package for each model family. `contract` says what an engine is."""
