"""The daemon: wires the stages together and owns the threads."""
