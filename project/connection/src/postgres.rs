use std::path::PathBuf;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::form_urlencoded::Serializer;

use crate::settings::{Settings, wrong_type};
use crate::{Result, Secret, Warehouse};

pub(crate) const KEYS: &[&str] = &[
    "host",
    "port",
    "user",
    "password",
    "database",
    "role",
    "connect_timeout",
    "application_name",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
];
pub(crate) const NO_EFFECT: &[&str] = &["keepalives_idle"];
const SSL_MODES: &str = "disable, allow, prefer, require, verify-ca or verify-full";

#[derive(Clone, Debug, PartialEq)]
pub struct Postgres {
    pub warehouse: Warehouse,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<Secret>,
    pub database: String,
    pub role: Option<String>,
    pub connect_timeout: Duration,
    pub application_name: String,
    /// When unset, `PGSSLMODE` applies, and likewise for the files below.
    pub sslmode: Option<String>,
    pub sslrootcert: Option<PathBuf>,
    pub sslcert: Option<PathBuf>,
    pub sslkey: Option<PathBuf>,
}

impl Postgres {
    pub(crate) fn parse(settings: &Settings, warehouse: Warehouse) -> Result<Postgres> {
        let sslmode = settings.text("sslmode")?;
        if sslmode.as_ref().is_some_and(|mode| mode.parse::<PgSslMode>().is_err()) {
            return Err(wrong_type("sslmode", SSL_MODES));
        }
        let seconds = settings.parsed("connect_timeout", "a number of seconds")?;
        Ok(Postgres {
            warehouse,
            host: settings.required("host")?,
            port: settings.port()?.unwrap_or(5432),
            user: settings.required("user")?,
            password: settings.secret("password")?,
            database: settings.required("database")?,
            role: settings.text("role")?,
            connect_timeout: Duration::from_secs(seconds.filter(|seconds| *seconds > 0).unwrap_or(10)),
            application_name: settings.text("application_name")?.unwrap_or("mesh".to_owned()),
            sslmode,
            sslrootcert: settings.path("sslrootcert")?,
            sslcert: settings.path("sslcert")?,
            sslkey: settings.path("sslkey")?,
        })
    }

    pub fn connect_options(&self) -> PgConnectOptions {
        self.url().expose().parse().expect("every part of the URL was checked or is escaped")
    }

    /// A URL for sqlx. All goes in its query, where any text can be escaped.
    pub fn url(&self) -> Secret {
        let mut query = Serializer::new(String::new());
        query.append_pair("host", &self.host).append_pair("port", &self.port.to_string());
        query.append_pair("user", &self.user).append_pair("dbname", &self.database);
        query.append_pair("application_name", &self.application_name);
        query.extend_pairs(self.password.iter().map(|password| ("password", password.expose())));
        query.extend_pairs(self.role.iter().map(|role| ("options[role]", role)));
        query.extend_pairs(self.sslmode.iter().map(|mode| ("sslmode", mode)));
        let files =
            [("sslrootcert", &self.sslrootcert), ("sslcert", &self.sslcert), ("sslkey", &self.sslkey)];
        for (key, file) in files {
            query.extend_pairs(file.iter().map(|file| (key, file.to_string_lossy())));
        }
        Secret::new(format!("postgres://localhost?{}", query.finish()))
    }
}
