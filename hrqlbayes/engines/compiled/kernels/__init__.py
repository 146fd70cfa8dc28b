"""The compiled steps of the log-posterior. Each is a routine with its table; `target` chains them."""
