"""Airflow's own trigger runner and shared streams, in a thread of tests.support.airflow's process.

Only the supervising process is a stand-in, so that a test can lose an event or fail a write at
will. test_stack.py runs the real one.
"""

import asyncio
import json
import threading
import time
from collections import Counter, defaultdict
from types import SimpleNamespace

from airflow.jobs.triggerer_job_runner import TriggerRunner
from airflow.sdk import Asset
from airflow.sdk.exceptions import ErrorType
from airflow.sdk.execution_time import comms, task_runner
from airflow.sdk.execution_time.context import AssetStateStoreAccessors

import tablewatch_airflow
from tablewatch_airflow._watchers import poll_loop
from tablewatch_airflow._watchers import trigger as watchers


class Triggerer:
    def __init__(self, connections):
        self.connections = connections
        self.events = defaultdict(list)
        #: The state stores and Variables, by "<asset name or 'variable'>/<key>".
        self.state = {}
        self.requests = Counter()
        #: Events are taken from the runner, but neither stored nor confirmed.
        self.losing = False
        self.lost = 0
        self.failing_writes = 0
        #: The seconds between a trigger's end and its `cleanup`.
        self.lingering = 0
        self._wanted = {}
        self._runner = TriggerRunner()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        task_runner.SUPERVISOR_COMMS = self
        poll_loop._CANCEL_SECONDS = 0.05
        self._supervising = asyncio.run_coroutine_threadsafe(self._supervise(), self._loop)

    def start(
        self, name, kind="TableChangeTrigger", *, acks=True, assets=None, task=None, **arguments
    ):
        """Without `acks`, the trigger finds what Airflow 3.0 to 3.2 offer."""
        path, arguments = getattr(tablewatch_airflow, kind)(**arguments).serialize()
        self._wanted[name] = (path, json.dumps(arguments), acks, assets or [name], task)

    def stop(self, *names):
        for name in names:
            del self._wanted[name]
        while self._runner.triggers.keys() & names:
            assert not self._supervising.done(), self._supervising.result()
            time.sleep(0.01)

    def crash(self):
        self.stop(*self._wanted)
        watchers._yielded.clear()

    def close(self):
        self.crash()
        self._supervising.cancel()
        del task_runner.SUPERVISOR_COMMS

    def time_out_after(self, seconds):
        """As `[triggerer] shared_stream_ack_timeout`, for loops that are yet to start."""
        self._runner._shared_streams._ack_timeout = seconds

    def running(self):
        return list(self._runner.triggers)

    def loops(self):
        return len(self._runner._shared_streams._groups)

    def send(self, msg):
        self.requests[type(msg).__name__] += 1
        match msg:
            case comms.GetConnection(conn_id=id) if id in self.connections:
                blank = dict.fromkeys(["host", "schema", "login", "password", "port", "extra"])
                return comms.ConnectionResult(conn_id=id, **blank | self.connections[id])
            case comms.GetConnection():
                return comms.ErrorResponse(error=ErrorType.CONNECTION_NOT_FOUND)
            case comms.GetVariable(key=key) if f"variable/{key}" in self.state:
                return comms.VariableResult(key=key, value=self.state[f"variable/{key}"])
            case comms.GetVariable():
                return comms.ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND)
            case comms.GetAssetStateStoreByName(name=name, key=key) if (
                f"{name}/{key}" in self.state
            ):
                return comms.AssetStateStoreResult(value=self.state[f"{name}/{key}"])
            case comms.PutVariable() if self.failing_writes:
                self.failing_writes -= 1  # Silently, as before Airflow 3.3.
            case comms.SetAssetStateStoreByName() if self.failing_writes:
                self.failing_writes -= 1
                raise ConnectionError("the API server is down")
            case comms.PutVariable() | comms.SetAssetStateStoreByName():
                self.state[f"{getattr(msg, 'name', 'variable')}/{msg.key}"] = msg.value
        return None

    async def _supervise(self):
        runner = self._runner
        while True:
            await runner.cleanup_finished_triggers()
            while runner.events:
                entry = runner.events.popleft()
                if self.losing:
                    self.lost += 1
                else:
                    self.events[entry.trigger_id].append(entry.event.payload)
                    runner._shared_streams.confirm_persisted([entry.persist_seq])
            wanted = dict(self._wanted)
            for name in runner.triggers.keys() - wanted.keys():
                if not runner.triggers[name]["task"].cancelling():
                    runner.triggers[name]["task"].cancel()
            # A real supervisor exits if it cannot store an event, and so restarts nothing.
            if not (self.losing and self.lost):
                for name in wanted.keys() - runner.triggers.keys():
                    self._create(name, *wanted[name])
            await asyncio.sleep(0.02)

    def _create(self, name, path, arguments, acks, assets, task):
        trigger = self._runner.get_trigger_by_classpath(path)(**json.loads(arguments))
        trigger.trigger_id = name
        cleanup = trigger.cleanup

        async def late_cleanup():
            await asyncio.sleep(self.lingering)
            await cleanup()

        trigger.cleanup = late_cleanup
        if task:
            ids = dict.fromkeys(["id", "dag_id", "task_id", "run_id"], task)
            trigger.task_instance = SimpleNamespace(
                **ids, try_number=1, map_index=-1, context_carrier=None
            )
        if acks:
            trigger.asset_state_store = AssetStateStoreAccessors([Asset(each) for each in assets])
        else:
            trigger.shared_stream_key = lambda: None
            del trigger.asset_state_store
        run = asyncio.create_task(self._runner.run_trigger(name, trigger))
        self._runner.triggers[name] = {"task": run, "name": name, "events": 0, "is_watcher": True}


current = None
