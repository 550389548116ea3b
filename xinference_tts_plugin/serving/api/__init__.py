"""Our routes, which run in Xinference's API process."""
