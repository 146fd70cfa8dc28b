"""Instruments, readers, study tables and simulators."""
