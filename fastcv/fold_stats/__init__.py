"""What several families need of each fold: its moments, extremes, Gram and kernel matrices."""
