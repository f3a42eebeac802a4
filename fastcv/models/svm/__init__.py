"""Support-vector machines. docs/svm.md has the mathematics."""
