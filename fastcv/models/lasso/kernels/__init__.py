"""Minimises Σ w loss(z·β, y) + Σ l1_k |β_k| + ½ Σ l2_k β_k², from a Gram matrix or the rows."""
