"""Reading and writing checkpoints. Nothing that a file names is ever run."""
