"""Training on a device, through PyTorch. Importing any module here imports torch."""
