"""How the PyTorch adapter and the trainers' callbacks see a training loop."""
