"""From recordings to a fine-tuned model. Reading the data and a run's folder needs no PyTorch."""
