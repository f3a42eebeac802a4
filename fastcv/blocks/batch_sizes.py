"""How many numbers the arrays of one batch of folds may hold.

A batch's size is one of these, divided by the entries that each of its folds needs. Larger batches
share the cost of the calls from Python, and smaller ones stay in cache.
"""

CORE_CACHE_ENTRIES = 2**16
"""512 kB, for temporaries that NumPy goes over many times."""
SHARED_CACHE_ENTRIES = 2**19
"""4 MB, for stacks of small matrices."""
MEMORY_ENTRIES = 2**21
"""16 MB, for work whose fixed cost for each batch matters more than the cache."""
MAX_ENTRIES = 2**23
"""64 MB, for work that makes a pass over all rows for each batch."""
