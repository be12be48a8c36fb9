"""Debezium's change events, with or without the wrapper that gives their schema."""

from tablewatch_cdc._sources.debezium.reader import DebeziumFile

__all__ = ["DebeziumFile"]
