"""What Iceberg's metadata files, manifest lists and manifests say. Nothing here does I/O."""
