"""Make the tensor lists and the recordings in tests/upstream with upstream's code. See the README.md there."""
