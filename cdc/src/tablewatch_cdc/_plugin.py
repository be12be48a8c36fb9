"""The hooks that this package supplies."""
