"""JSON schemas: their limits, and what llguidance needs to enforce them exactly."""
