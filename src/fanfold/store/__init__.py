"""Facts, views, rules, commits and subscriptions, on SQLite or PostgreSQL.

This layer knows nothing of models. It is told sizes in tokens, and holds them to the rules.
"""
