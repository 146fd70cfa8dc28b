"""The sections of a report. Each is a generator of the items in `document`, from a `Scope`."""
