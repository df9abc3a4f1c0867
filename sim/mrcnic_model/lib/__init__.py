"""What the model's blocks are made of."""
