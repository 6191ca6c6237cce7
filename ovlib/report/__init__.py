"""Executing the notebooks with papermill, and the HTML report of their results."""
