"""Serves the requests of the `mesh` process that started this one. Start with `serve`."""
