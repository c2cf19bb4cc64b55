"""Reading people's files, and writing ours whole or not at all."""
