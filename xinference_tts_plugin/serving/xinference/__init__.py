"""Attaching to Xinference. Every Python process imports this package at start-up, so it stays empty."""
