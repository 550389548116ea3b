"""What `bench` and `check` measure. Import the module that you need: a server's client should not load torch."""
