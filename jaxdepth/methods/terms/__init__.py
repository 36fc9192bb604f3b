"""The terms of the loss. Each file is one method, with its settings and its networks."""
