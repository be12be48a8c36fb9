sources:
  - name: lake
    tables:
      - name: orders
        config:
          meta:
            plugin: delta
            delta_table_path: orders
