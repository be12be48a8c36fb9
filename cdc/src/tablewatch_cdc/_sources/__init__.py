"""Where records come from. Each source keeps its own position."""
