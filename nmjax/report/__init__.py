"""Many methods and many problems: `compare`, `sweep`, `load`, and what they return."""
