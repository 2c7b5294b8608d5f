"""The exception hierarchy. Every message is written for the user."""


class TellapartError(Exception):
    """The base class. The command prints the message and exits with status 2."""


class ConfigError(TellapartError):
    """An argument or a setting has an invalid value."""


class DatasetError(TellapartError):
    """A dataset cannot be read, is ambiguous, or has too few usable images."""


class UnreadableImageError(DatasetError):
    """One image cannot be decoded. The message is the reason, without the path."""


class ModelError(TellapartError):
    """A model or its weights cannot be downloaded, loaded or serialized."""


class RunError(TellapartError):
    """A run directory is missing, damaged, locked, or made with other settings."""


class TrainingError(TellapartError):
    """A training that started cannot finish, for example because the loss diverged."""


class ExportError(TellapartError):
    """A model cannot be converted, or the converted file failed its verification."""


class CancelledError(TellapartError):
    """The caller set the `cancel` event. An unfinished training can be resumed."""
