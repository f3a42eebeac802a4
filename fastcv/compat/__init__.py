"""Every private name and version difference of scikit-learn."""
