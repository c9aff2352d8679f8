"""What every other part of the runtime is made of: tensors, op declarations, the registries, scopes and dispatch."""
