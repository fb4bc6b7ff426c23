"""The package's errors. Each message names the cause and how to mend it."""


class CfrecError(Exception):
    """Base of every error that cfrec_fast raises on purpose."""


class InputError(CfrecError, ValueError):
    """A file, table, ID, tensor or setting cannot be used as given."""


class ModelFileError(CfrecError):
    """A model file is missing, damaged or from a later version."""


class TrainingError(CfrecError):
    """Training diverged or collapsed."""


class DeviceError(CfrecError):
    """The requested device cannot be used."""
