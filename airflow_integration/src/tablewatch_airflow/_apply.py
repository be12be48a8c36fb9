"""A path that Airflow has stored, so it must import."""

from tablewatch_airflow._operators.apply import TableApplyOperator  # noqa: F401
