"""An event for each new data version of a lakehouse table."""
