"""A path that Airflow has stored, so it must import."""

from tablewatch_airflow._operators.databricks import DatabricksDeltaTableVersionProducerOperator  # noqa: F401
