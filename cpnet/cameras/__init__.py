"""Which camera recorded a file, and when."""
