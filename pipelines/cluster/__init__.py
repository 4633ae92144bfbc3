"""Starts or joins Ray, sizes work to it, and runs work on threads or on Ray. Also a deployment's local services."""
