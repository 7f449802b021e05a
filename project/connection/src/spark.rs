use std::collections::BTreeMap;
use std::path::PathBuf;

use url::Url;

use crate::secret::credentials_among;
use crate::settings::{Settings, wrong_type};
use crate::{Error, Result, Secret, Warehouse};

pub(crate) const KEYS: &[&str] = &["remote", "token", "cert", "catalog", "config"];
/// Batches are always audited before they are published, so `wap_enabled` adds nothing.
pub(crate) const NO_EFFECT: &[&str] = &["config_dir", "wap_enabled"];
const REMOTE: &str = "spark.remote";
const URL_FORM: &str = "a URL such as sc://host:15002/;use_ssl=true;token=...";

#[derive(Clone, Debug, PartialEq)]
pub struct Spark {
    pub warehouse: Warehouse,
    pub host: String,
    pub port: u16,
    pub tls: bool,
    /// A PEM file of the authorities to trust.
    pub ca: Option<PathBuf>,
    pub token: Option<Secret>,
    pub user: String,
    /// The URL's other parameters, which go with every call.
    pub headers: Vec<(String, Secret)>,
    /// Set in each session.
    pub config: Vec<(String, Secret)>,
}

impl Spark {
    pub(crate) fn parse(settings: &Settings, warehouse: Warehouse) -> Result<Spark> {
        let mut config: Vec<(String, Secret)> = settings.pairs("config")?;
        let in_config = config.extract_if(.., |(key, _)| key == REMOTE).next().map(|(_, remote)| remote);
        let remote = settings.secret("remote")?.or(in_config).ok_or_else(|| {
            Error::new(
                "config",
                "a Spark gateway needs a Spark Connect URL; `spark.master` alone is not supported",
                "start a server with $SPARK_HOME/sbin/start-connect-server.sh --master ..., \
                 then set `remote: sc://host:15002`",
            )
        })?;
        let url = Url::parse(remote.expose()).ok().filter(|url| url.scheme() == "sc");
        let url = url.ok_or_else(|| wrong_type("remote", URL_FORM))?;
        let ca = settings.path("cert")?;
        let mut spark = Spark {
            warehouse,
            host: url.host_str().ok_or_else(|| wrong_type("remote", URL_FORM))?.to_owned(),
            port: url.port().unwrap_or(15002),
            tls: ca.is_some(),
            ca,
            token: settings.secret("token")?,
            user: "mesh".to_owned(),
            headers: Vec::new(),
            config,
        };
        // Unlike in a form, `+` stands for itself here.
        let parameters = url.path().trim_start_matches('/').replace('+', "%2B").replace(';', "&");
        for (key, value) in url::form_urlencoded::parse(parameters.as_bytes()).into_owned() {
            match key.as_str() {
                "use_ssl" => spark.tls |= value.eq_ignore_ascii_case("true"),
                "token" => spark.token = Some(value.into()),
                "user_id" => spark.user = value,
                "session_id" => return Err(wrong_type("remote", "a URL with no session_id")),
                _ => spark.headers.push((key, value.into())),
            }
        }
        // As with Spark's own clients, a token never leaves the machine unencrypted.
        let is_local = ["localhost", "127.0.0.1", "[::1]"].contains(&spark.host.as_str());
        spark.tls |= spark.token.is_some() && !is_local;
        Ok(spark)
    }

    pub(crate) fn credentials(&self) -> Vec<Secret> {
        let others = credentials_among(&self.headers).chain(credentials_among(&self.config));
        self.token.iter().cloned().chain(others).collect()
    }
}

/// The catalogs that `spark.sql.catalog.<name>` settings declare as Iceberg's own.
pub(crate) fn catalog_types(settings: &Settings) -> Result<BTreeMap<String, String>> {
    let config: Vec<(String, String)> = settings.pairs("config")?;
    let iceberg = config.iter().filter(|(_, class)| class == "org.apache.iceberg.spark.SparkCatalog");
    let names = iceberg.filter_map(|(key, _)| key.strip_prefix("spark.sql.catalog."));
    Ok(names.map(|name| (name.to_owned(), "iceberg".to_owned())).collect())
}
