"""Airflow operators, watchers and sensors for tablewatch."""
