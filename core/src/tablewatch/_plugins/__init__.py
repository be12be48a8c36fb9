"""What plugins supply, the hooks through which they do, and the registry of it all."""
