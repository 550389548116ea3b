"""Parity with the models' original code: tensor lists and recordings made with it, and the tests that use them."""
