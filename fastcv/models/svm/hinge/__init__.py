"""`LinearSVC` with an L2 penalty: Newton's method on dense or sparse rows."""
