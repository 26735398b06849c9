"""From a return value to an event, and an event in words."""
