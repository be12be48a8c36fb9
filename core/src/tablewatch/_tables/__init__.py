"""A table: its address and format, and a look at its history through the plugin parts."""
