"""Reaching an agent over IRC."""
