"""What scikit-learn's encoders do differently from release to release."""

from __future__ import annotations

import functools


@functools.cache
def takes_unknown_for_infrequent(handle_unknown: str) -> bool:
    """Return whether `OneHotEncoder` puts an unknown category in the infrequent column, if any.

    "warn" is documented to, but earlier releases give it zeros. Finding that out issues
    scikit-learn's warning, which the caller should ignore.
    """
    from sklearn.preprocessing import OneHotEncoder

    if handle_unknown != "warn":
        return handle_unknown == "infrequent_if_exist"
    encoder = OneHotEncoder(min_frequency=2, handle_unknown="warn")
    encoder.set_output(transform="default")
    return bool(encoder.fit([[0]]).transform([[1]]).sum())
