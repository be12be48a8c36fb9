"""Short forms for what most tests of a watch do."""


def accept(event):
    """A sink that takes everything."""


def refuse(event):
    raise ConnectionError("the receiver is down")


def poll(watch):
    """Poll, and give each event as `change previous->version`, with `gap` if it has one."""
    return [
        f"{event.change} {event.previous_version or ''}->{event.version or ''}"
        + (" gap" if event.history_gap else "")
        for event in watch.poll(accept)
    ]
