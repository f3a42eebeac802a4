"""Text vectorisers that tokenise each text once for all folds. docs/methods/text.md has the method.

`counts.py` keeps each text's term counts, `vocabulary.py` chooses a fold's terms from its own rows
of them, `shared_vectorizer.py` makes a transformer of the two, and `substitution.py` puts that into
copies of the user's pipeline.
"""
