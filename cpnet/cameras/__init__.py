"""The cameras file: each camera's settings and zones, and which camera recorded a file, and when."""
