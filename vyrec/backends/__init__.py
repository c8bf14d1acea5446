"""A folder for each back end: its own passes and schedules, and the translator from the `vec` level."""
