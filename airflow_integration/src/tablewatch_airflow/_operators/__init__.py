"""Tasks: the producer, its subclasses and the sensor.

Each class sets `__module__`, since serialized DAGs and OpenLineage's settings name it by its path.
"""
