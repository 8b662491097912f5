"""Ways into a program that already exists: its SDK's client, or its framework.

Each module imports only the package that it adapts, and none of those is a dependency.
"""
