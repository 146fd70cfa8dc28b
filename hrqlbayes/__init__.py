"""Value sets and quality of life over time, by beta and linear regression."""
