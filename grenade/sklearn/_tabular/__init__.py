"""Estimators that take a raw data frame: columns to features, and features to a bag of networks."""
