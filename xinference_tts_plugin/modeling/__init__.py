"""What every family is built from."""
