"""Inside the script's process: makes two executions comparable, and applies a remedy to one."""
