"""The commands as tools of the Model Context Protocol. Only this package imports its SDK."""
