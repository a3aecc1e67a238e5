"""Access control logic. It performs no I/O and reads no clock: the time is an argument."""
