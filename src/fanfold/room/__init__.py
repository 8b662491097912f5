"""A conversation that many people share with a model.

Every limit is a rule of the store, and every reply that is owed is a row in it. Nothing that
matters lives in memory, so a restart forgets nothing and several processes can serve one room.
"""
