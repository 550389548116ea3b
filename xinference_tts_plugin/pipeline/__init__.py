"""The way of a request, from `load` and `Model` down to the engine."""
