use std::path::PathBuf;

use url::Url;

use crate::secret::credentials_among;
use crate::settings::{Settings, wrong_type};
use crate::{Error, Result, Secret, Warehouse};

pub(crate) const KEYS: &[&str] = &[
    "host",
    "port",
    "http_scheme",
    "user",
    "impersonation_user",
    "catalog",
    "method",
    "password",
    "jwt_token",
    "client_certificate",
    "client_private_key",
    "cert",
    "verify",
    "roles",
    "http_headers",
    "session_properties",
    "source",
    "timezone",
    "schema_location_mapping",
];
pub(crate) const NO_EFFECT: &[&str] = &[
    "retries",
    "service_name",
    "mutual_authentication",
    "force_preemptive",
    "sanitize_mutual_error_response",
    "delegate",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Trino {
    pub warehouse: Warehouse,
    pub url: Url,
    pub user: String,
    /// The user that queries run as, when it is not the one that signs in.
    pub impersonation_user: Option<String>,
    pub auth: TrinoAuth,
    /// A PEM file of the authorities to trust.
    pub ca: Option<PathBuf>,
    pub verify: bool,
    pub roles: Vec<(String, String)>,
    pub headers: Vec<(String, Secret)>,
    pub session: Vec<(String, String)>,
    pub source: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TrinoAuth {
    None,
    Basic(Secret),
    Jwt(Secret),
    Certificate { certificate: PathBuf, key: PathBuf },
}

impl Trino {
    pub(crate) fn parse(settings: &Settings, warehouse: Warehouse) -> Result<Trino> {
        let scheme = settings.text("http_scheme")?.unwrap_or("https".to_owned());
        let default_port = match scheme.as_str() {
            "http" => 80,
            "https" => 443,
            _ => return Err(wrong_type("http_scheme", "http or https")),
        };
        let host = url::Host::parse(&settings.required("host")?)
            .map_err(|_| wrong_type("host", "a host name, without a scheme or port"))?;
        let url = Url::parse(&format!("{scheme}://{host}:{}", settings.port()?.unwrap_or(default_port)))
            .map_err(|_| wrong_type("host", "a host name"))?;
        let auth = auth(settings)?;
        if auth != TrinoAuth::None && scheme == "http" {
            let cause = "Trino credentials would be sent unencrypted";
            return Err(Error::new("http_scheme", cause, "use `http_scheme: https`, or `method: no-auth`"));
        }
        let is_utc =
            |zone: &String| ["utc", "etc/utc", "z", "+00:00"].contains(&zone.to_lowercase().as_str());
        if !settings.text("timezone")?.iter().all(is_utc) {
            let hint = "sessions run in UTC, as intervals do: remove it, and use AT TIME ZONE in queries";
            return Err(Error::new("timezone", "a Trino `timezone` other than UTC is not supported", hint));
        }
        let ca = settings.path("cert")?;
        Ok(Trino {
            warehouse,
            url,
            user: settings.required("user")?,
            impersonation_user: settings.text("impersonation_user")?,
            auth,
            verify: ca.is_some() || settings.flag("verify")?.unwrap_or(true),
            ca,
            roles: settings.pairs("roles")?,
            headers: settings.pairs("http_headers")?,
            session: settings.pairs("session_properties")?,
            source: settings.text("source")?.unwrap_or("mesh".to_owned()),
        })
    }

    pub(crate) fn credentials(&self) -> Vec<Secret> {
        let own = match &self.auth {
            TrinoAuth::Basic(secret) | TrinoAuth::Jwt(secret) => Some(secret.clone()),
            TrinoAuth::None | TrinoAuth::Certificate { .. } => None,
        };
        own.into_iter().chain(credentials_among(&self.headers)).collect()
    }
}

fn auth(settings: &Settings) -> Result<TrinoAuth> {
    let file = |key| settings.required(key).map(|path| settings.base_dir.join(path));
    match settings.text("method")?.unwrap_or("no-auth".to_owned()).to_lowercase().as_str() {
        "no-auth" | "none" => Ok(TrinoAuth::None),
        "basic" | "ldap" => Ok(TrinoAuth::Basic(settings.required("password")?.into())),
        "jwt" => Ok(TrinoAuth::Jwt(settings.required("jwt_token")?.into())),
        "certificate" => Ok(TrinoAuth::Certificate {
            certificate: file("client_certificate")?,
            key: file("client_private_key")?,
        }),
        other => Err(Error::new(
            "method",
            format!("the Trino authentication method `{other}` is not supported"),
            "the supported methods are no-auth, basic, ldap, jwt and certificate",
        )),
    }
}
