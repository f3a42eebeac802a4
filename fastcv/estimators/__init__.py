"""The estimators that scikit-learn lacks."""
