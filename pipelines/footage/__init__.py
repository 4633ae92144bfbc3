"""Finds the user's pictures, videos and archives, and decodes them in a process of their own."""
