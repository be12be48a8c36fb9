"""Tells people when a table turns failing, stale or expiring, is recreated, or recovers."""

from tablewatch._fleet.alerts.alerter import Alerter

__all__ = ["Alerter"]
