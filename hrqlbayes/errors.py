"""The errors and warnings that a user can cause."""

import contextlib
import os
import warnings


class HrqlError(Exception):
    """A request that cannot be served. The message gives the cause and the remedy."""


class DataError(HrqlError, ValueError):
    """A fault in the data. The message names the file, column, row and value."""


class NotEstimableError(DataError):
    """The data hold no information on a term, so any figure for it would be the prior's."""


class ModelError(HrqlError, ValueError):
    """An option, or a combination of options, that has no meaning."""


class StorageError(HrqlError):
    """A file that cannot be saved, or that is not a whole hrqlbayes file."""


class HrqlWarning(UserWarning):
    """A result that stands, with a reservation."""


class ConvergenceWarning(HrqlWarning):
    """A fit that failed its convergence checks."""


def warn(message: str, category: type[HrqlWarning] = HrqlWarning) -> None:
    """Warn, naming the user's line rather than one of ours."""
    ours = os.path.dirname(__file__) + os.sep, contextlib.__file__.removesuffix(".py")
    warnings.warn(message, category, skip_file_prefixes=ours)
