"""Estimators and pipelines, read into plain data. Version differences end here."""
