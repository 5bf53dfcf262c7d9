"""Naming the ways in which outputs fail, and sorting rows into them."""
