"""Airflow's connections as a table's credentials."""
