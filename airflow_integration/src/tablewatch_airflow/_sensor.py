"""A path that Airflow has stored, so it must import."""

from tablewatch_airflow._operators.sensor import TableVersionSensor, TableVersionTrigger  # noqa: F401
