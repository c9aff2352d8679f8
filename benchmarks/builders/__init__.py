"""For each framework, a training step of a model of architectures.py: cross-entropy, gradients and Adam."""
