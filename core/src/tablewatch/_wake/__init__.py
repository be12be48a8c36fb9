"""Sources of wake-ups, and the thread that listens to one."""
