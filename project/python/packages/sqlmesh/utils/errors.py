"""Exceptions for a project's own code to raise."""


class SQLMeshError(Exception):
    pass


class ConfigError(SQLMeshError):
    pass


class MacroEvalError(SQLMeshError):
    pass
