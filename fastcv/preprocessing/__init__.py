"""A pipeline, read into stages, and the work on X that those stages leave to do.

`read.py` reads the steps, with the help of the file that each transformer has in `transformers/`.
`transform.py` runs the row-wise and the opaque stages, and `lowering.py` turns the mapped ones into
a penalty or into maps.
"""
