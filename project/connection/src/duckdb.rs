use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::secret::credentials_among;
use crate::settings::{Settings, scalar};
use crate::{Error, Result, Secret, Warehouse};

pub(crate) const KEYS: &[&str] = &["database", "catalogs", "extensions", "connector_config", "secrets"];
const MEMORY: &str = ":memory:";

#[derive(Clone, Debug, PartialEq)]
pub struct DuckDb {
    pub warehouse: Warehouse,
    /// Never empty. The first is the default catalog.
    pub catalogs: Vec<Attachment>,
    pub extensions: Vec<Extension>,
    /// Options to `SET` once the database is open.
    pub config: Vec<(String, Secret)>,
    /// The options of each `CREATE SECRET`, by its name.
    pub secrets: Vec<(String, Vec<(String, Secret)>)>,
}

/// A database to `ATTACH`.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: String,
    /// `duckdb`, or the extension that reads it.
    pub kind: String,
    /// The local DuckDB file, if that is what it is.
    pub file: Option<PathBuf>,
    /// A path, `:memory:`, or another system's connection string.
    pub location: Secret,
    pub read_only: bool,
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Extension {
    pub name: String,
    pub repository: Option<String>,
    pub force_install: bool,
}

impl DuckDb {
    pub(crate) fn parse(settings: &Settings, warehouse: Warehouse) -> Result<DuckDb> {
        let catalogs = match settings.block("catalogs")? {
            Some(block) => block.entries().map(|(name, value)| attachment(&block, name, value)).collect(),
            None => {
                let path = settings.text("database")?.unwrap_or(MEMORY.to_owned());
                Ok(vec![Attachment::new(settings, &default_catalog(settings)?, "duckdb", &path)])
            }
        }?;
        let extensions = settings.list("extensions")?.iter().map(|value| extension(settings, value));
        Ok(DuckDb {
            warehouse,
            catalogs,
            extensions: extensions.collect::<Result<_>>()?,
            config: settings.pairs("connector_config")?,
            secrets: secrets(settings)?,
        })
    }

    /// The default catalog's file, or `None` when it is in memory.
    pub fn file(&self) -> Option<&Path> {
        self.catalogs.first()?.file.as_deref()
    }

    pub(crate) fn credentials(&self) -> Vec<Secret> {
        let foreign = self.catalogs.iter().filter(|catalog| catalog.kind != "duckdb");
        let options = self.secrets.iter().flat_map(|(_, options)| credentials_among(options));
        let locations = foreign.map(|catalog| catalog.location.clone());
        locations.chain(options).chain(credentials_among(&self.config)).collect()
    }
}

impl Attachment {
    fn new(settings: &Settings, name: &str, kind: &str, path: &str) -> Attachment {
        let is_local = !path.starts_with(MEMORY) && !path.contains("://");
        let local = (is_local && matches!(kind, "duckdb" | "sqlite")).then(|| settings.base_dir.join(path));
        Attachment {
            name: name.to_lowercase(),
            kind: kind.to_owned(),
            location: Secret::new(local.as_ref().map_or(path.to_owned(), |file| file.display().to_string())),
            file: local.filter(|_| kind == "duckdb"),
            read_only: false,
            options: Vec::new(),
        }
    }
}

/// The name by which DuckDB's own clients know the database.
pub(crate) fn default_catalog(settings: &Settings) -> Result<String> {
    let first = settings.block("catalogs")?.and_then(|block| block.entries().next());
    let name = match (first, settings.text("database")?) {
        (Some(_), Some(_)) => {
            let cause = "the connection has both `database` and `catalogs`";
            return Err(Error::new("catalogs", cause, "make the database the first of the catalogs"));
        }
        (Some((name, _)), None) => name.clone(),
        (None, Some(path)) if !path.starts_with(MEMORY) => {
            let file = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
            match file.split('.').find(|part| !part.is_empty()).unwrap_or("memory") {
                reserved @ ("main" | "temp" | "system") => format!("{reserved}_db"),
                stem => stem.to_owned(),
            }
        }
        (None, _) => "memory".to_owned(),
    };
    Ok(name.to_lowercase())
}

fn attachment<'a>(block: &Settings<'a>, name: &str, value: &'a Value) -> Result<Attachment> {
    const OPTIONS: &[&str] = &["data_path", "encrypted", "data_inlining_row_limit", "metadata_schema"];
    if let Value::String(path) = value {
        return Ok(Attachment::new(block, name, "duckdb", path));
    }
    let entry = block.nested(name, value)?;
    entry.refuse_other_keys(&[&["type", "path", "read_only"], OPTIONS].concat())?;
    let kind = entry.required("type")?.to_lowercase();
    let mut attachment = Attachment::new(block, name, &kind, &entry.required("path")?);
    attachment.read_only = entry.flag("read_only")?.unwrap_or(false);
    attachment.options = entry.scalars()?;
    attachment.options.retain(|(key, value)| OPTIONS.contains(&key.as_str()) && value != "false");
    Ok(attachment)
}

fn extension<'a>(settings: &Settings<'a>, value: &'a Value) -> Result<Extension> {
    if !value.is_object() {
        return Ok(Extension { name: scalar("extensions", value)?, repository: None, force_install: false });
    }
    let entry = settings.nested("extensions", value)?;
    entry.refuse_other_keys(&["name", "repository", "force_install"])?;
    Ok(Extension {
        name: entry.required("name")?,
        repository: entry.text("repository")?,
        force_install: entry.flag("force_install")?.unwrap_or(false),
    })
}

type NamedOptions = (String, Vec<(String, Secret)>);

fn secrets(settings: &Settings) -> Result<Vec<NamedOptions>> {
    let entries: Vec<(String, &Value)> = match settings.get("secrets") {
        Some(Value::Object(named)) => named.iter().map(|(name, value)| (name.clone(), value)).collect(),
        _ => {
            let numbered = settings.list("secrets")?.iter().enumerate();
            numbered.map(|(index, value)| (format!("secret_{index}"), value)).collect()
        }
    };
    entries
        .into_iter()
        .map(|(name, value)| Ok((name, settings.nested("secrets", value)?.scalars()?)))
        .collect()
}
