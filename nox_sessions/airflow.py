"""Sessions that run Airflow."""
