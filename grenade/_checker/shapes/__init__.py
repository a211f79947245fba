"""Asks grenade itself whether layers fit, also where some of their sizes are unknown."""
