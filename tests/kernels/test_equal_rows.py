"""Equal rows are found by their hashes."""

import numpy as np
from scipy import sparse

from fastcv.arrays import Segments
from fastcv.kernels.equal_rows import first_equal_rows, row_hashes, sparse_row_hashes

X = np.random.default_rng(0).integers(-1, 2, size=(300, 4)).astype(float)


def test_each_row_gets_the_first_equal_one_of_its_own_list():
    lists = Segments.sized(np.arange(300), np.array([1, 200, 99]))
    expected = [next(j for j in own if (X[j] == X[i]).all()) for own in lists for i in own]
    assert first_equal_rows(X, lists).tolist() == expected


def test_a_zero_has_no_sign_and_the_last_bit_counts():
    (hashes,) = row_hashes(np.array([[0.0, 1.0], [-0.0, 1.0], [0.0, np.nextafter(1, 2)]]))
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_sparse_row_has_the_hash_of_the_dense_one():
    stored = sparse.csr_matrix(X + 2, dtype=np.float32)
    stored.data -= 2  # its zeros are stored
    for matrix in (stored, sparse.csr_matrix(X)):
        np.testing.assert_array_equal(sparse_row_hashes(matrix), row_hashes(X)[0])
