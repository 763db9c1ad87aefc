"""Bytes -> clean lines -> one reader per format -> records."""
