"""The HTML report, the analysis file and the command line."""
