"""A watcher that ends the triggerer's process at a chosen point. Airflow imports this."""

import os
from pathlib import Path

from tablewatch_airflow import TableChangeTrigger


def crash_if_asked(point):
    marker = Path(os.environ["AIRFLOW_HOME"], point)
    if marker.exists():
        marker.unlink()
        os._exit(1)


class CrashingTrigger(TableChangeTrigger):
    async def run(self):
        async for event in super().run():
            yield event
            crash_if_asked("after_yield")

    async def filter_shared_stream(self, shared_stream):
        async for event in super().filter_shared_stream(shared_stream):
            yield event
            crash_if_asked("after_yield")

    def _poll(self, stored, get_connection):
        if stored:
            crash_if_asked("before_save")
        return super()._poll(stored, get_connection)
