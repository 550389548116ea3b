"""The model's side, which runs in the process of each replica."""
