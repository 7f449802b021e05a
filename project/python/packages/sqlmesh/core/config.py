"""The classes of a `config.py`. They only hold settings, which `mesh` checks as it does YAML's."""

from __future__ import annotations

import enum
from typing import Any, ClassVar, TypeVar

Self = TypeVar("Self", bound="BaseConfig")


class BaseConfig:
    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(vars(self))

    def copy(self: Self, update: dict[str, Any] | None = None, deep: bool = False) -> Self:
        return type(self)(**{**vars(self), **(update or {})})

    model_copy = copy


class ConnectionConfig(BaseConfig):
    engine: ClassVar[str]

    @property
    def settings(self) -> dict[str, Any]:
        return {"type": self.engine, **{k: v for k, v in vars(self).items() if v is not None}}


class CategorizerConfig(BaseConfig):
    @classmethod
    def _all(cls, mode: str) -> CategorizerConfig:
        return cls(sql=mode, python=mode, seed=mode, external=mode)

    @classmethod
    def all_full(cls) -> CategorizerConfig:
        return cls._all("full")

    @classmethod
    def all_semi(cls) -> CategorizerConfig:
        return cls._all("semi")

    @classmethod
    def all_off(cls) -> CategorizerConfig:
        return cls._all("off")


class Config(BaseConfig):
    pass


_PLAIN = """
    GatewayConfig ModelDefaultsConfig PlanConfig LinterConfig FormatConfig RunConfig UIConfig
    JanitorConfig MigrationConfig NameInferenceConfig BuiltInSchedulerConfig DuckDBAttachOptions
    GithubCICDBotConfig User BasicSMTPNotificationTarget ConsoleNotificationTarget
    SlackApiNotificationTarget SlackWebhookNotificationTarget
"""
# Those for other engines can be named too, and fail only when their gateway is used.
_ENGINES = """
    DuckDB Postgres Trino Spark Athena AzureSQL BigQuery Clickhouse Databricks Fabric GCPPostgres
    MotherDuck MSSQL MySQL Redshift RisingWave Snowflake
"""
_ENUMS = {
    "AutoCategorizationMode": "full semi off",
    "EnvironmentSuffixTarget": "schema table catalog",
    "TableNamingConvention": "schema_and_table table_only hash_md5",
    "VirtualEnvironmentMode": "full dev_only",
    "TrinoAuthenticationMethod": "no_auth basic ldap kerberos jwt certificate oauth",
    "UserRole": "required_approver",
    "MergeMethod": "merge squash rebase",
    "NotificationEvent": """
        apply_start apply_end apply_failure run_start run_end run_failure
        migration_start migration_end migration_failure audit_failure
    """,
}


def _choices(name: str, values: str) -> Any:
    return enum.Enum(name, {value.upper(): value for value in values.split()}, type=str)


globals().update({name: type(name, (BaseConfig,), {}) for name in _PLAIN.split()})
globals().update({name: _choices(name, values) for name, values in _ENUMS.items()})
for _engine in _ENGINES.split():
    _name = f"{_engine}ConnectionConfig"
    globals()[_name] = type(_name, (ConnectionConfig,), {"engine": _engine.lower()})
