"""Airflow as the other folders use it, the same on every release."""
