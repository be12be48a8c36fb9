#!/bin/sh
# tablewatch passes the event on standard input, and sends it again if this fails.
exec dbt run --vars "{\"event\": $(cat)}"
