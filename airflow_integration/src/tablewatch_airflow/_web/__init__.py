"""Core's status page in the API server of Airflow 3.1.1 and later."""
