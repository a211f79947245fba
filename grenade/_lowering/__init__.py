"""Programs as operations on whole arrays, for the exporters and for devices.

The modules whose names begin with "torch" import it.
"""
