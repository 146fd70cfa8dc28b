"""The answers of a valuation study: state values and value sets."""
