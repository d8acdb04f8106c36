"""A plain stack of linear layers, with its gradients written out."""
