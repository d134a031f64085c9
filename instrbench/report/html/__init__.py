"""The offline HTML pages, and the table for Jupyter."""
