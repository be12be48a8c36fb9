"""The read-only status page. Only `watches` knows the state; Airflow shares the rest."""
