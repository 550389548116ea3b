"""When each word of a segment is said. Only the aligner loads PyTorch."""
