"""A path that Airflow has stored, so it must import."""

from tablewatch_airflow._operators.producer import TableVersionProducerOperator  # noqa: F401
