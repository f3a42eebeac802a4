"""Support-vector machines. docs/methods/svm.md has the mathematics."""
