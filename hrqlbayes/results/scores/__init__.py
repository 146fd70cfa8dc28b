"""The answers of a trial or cohort: means, contrasts and QALYs."""
