late_orders:
  target: local
  outputs:
    local:
      type: duckdb
      path: warehouse.duckdb
      plugins:
        - module: delta
