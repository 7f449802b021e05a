//! The root project and its installed packages: each one's `dbt_project.yml`, and where its files are.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{Glob, GlobSet, GlobSetBuilder};

use super::jinja::{self, Json, Scope, Settings};
use super::settings::{items, members};
use crate::{Error, Result, Root, files, yaml};

/// Rendered later, with a model in sight.
pub const HOOK_KEYS: [&str; 8] = [
    "pre-hook",
    "post-hook",
    "pre_hook",
    "post_hook",
    "on-run-start",
    "on-run-end",
    "sql_header",
    "query-comment",
];

pub struct Package {
    pub name: String,
    pub folder: PathBuf,
    /// Its `dbt_project.yml`, rendered.
    pub settings: Json,
    pub text: String,
    /// The variables that its resources see.
    pub vars: Arc<Settings>,
    ignored: GlobSet,
}

/// A file of a package.
pub struct File {
    /// From the project's root.
    pub path: String,
    /// The package's name, the folders below the search path, and the file's stem.
    pub fqn: Vec<String>,
}

/// The root project comes first.
pub fn read_all(root: &Root) -> Result<Vec<Package>> {
    let own = Package::read(root, &root.path, None)?;
    let install_path = own.settings["packages-install-path"].as_str().unwrap_or("dbt_packages");
    let installed = std::fs::read_dir(root.path.join(install_path)).into_iter().flatten().flatten();
    let mut folders: Vec<_> =
        installed.map(|entry| entry.path()).filter(|path| path.join("dbt_project.yml").is_file()).collect();
    folders.sort();
    let present = folders.len();
    for file in ["packages.yml", "dependencies.yml"].into_iter().filter(|file| root.path.join(file).is_file())
    {
        let listed = yaml::read(&root.path.join(file))?;
        let (local, remote): (Vec<_>, Vec<_>) =
            items(&listed["packages"]).partition(|package| package["local"].is_string());
        if remote.len() > present {
            let cause = format!(
                "it lists {} packages to download, and {install_path}/ holds {present}",
                remote.len()
            );
            return Err(Error::new(cause)
                .in_file(file)
                .at_line(1)
                .hint(format!("run `dbt deps`, or unpack each of them into {install_path}/")));
        }
        folders.extend(local.into_iter().map(|package| root.path.join(yaml::plain(&package["local"]))));
    }
    let mut packages = vec![own];
    for folder in folders {
        let package = Package::read(root, &folder, Some(&packages[0]))?;
        if packages.iter().all(|known| known.name != package.name) {
            packages.push(package);
        }
    }
    Ok(packages)
}

impl Package {
    fn read(root: &Root, folder: &Path, parent: Option<&Package>) -> Result<Package> {
        let path = folder.join("dbt_project.yml");
        let shown = files::relative(&root.path, &path);
        let text = files::read(&path)?;
        let mut settings = yaml::parse(&text).map_err(|error| error.in_file(&shown))?;
        let name = settings["name"]
            .as_str()
            .ok_or_else(|| Error::new("the project has no `name`").in_file(&shown).at_line(1))?
            .to_owned();

        let mut vars = Settings::new();
        for declared in [&settings]
            .into_iter()
            .chain(parent.map(|parent| &parent.settings))
            .map(|settings| &settings["vars"])
        {
            vars.extend(
                members(declared)
                    .chain(members(&declared[&name]))
                    .map(|(name, value)| (name.clone(), value.clone())),
            );
        }
        for (given, value) in root.variables.iter().filter(|(name, _)| *name != "gateway") {
            let name = vars.keys().find(|name| name.eq_ignore_ascii_case(given)).unwrap_or(given);
            vars.insert(name.clone(), value.clone());
        }
        let scope = Arc::new(Scope::bare(root.dialect, root.dbt["target"].clone(), vars));
        let verbatim = [&HOOK_KEYS[..], &["vars"]].concat();
        for (key, value) in settings
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !verbatim.contains(&key.as_str()))
        {
            let locate = |error| Error { line: yaml::line_of(&text, &[key]), ..error }.in_file(&shown);
            jinja::render_settings(value, &scope, &Arc::default(), &verbatim).map_err(locate)?;
        }
        Ok(Package {
            name,
            folder: folder.to_owned(),
            settings,
            text,
            vars: scope.vars.clone(),
            ignored: ignored(folder)?,
        })
    }

    /// The files of a kind of resource, such as `model`, wherever `model-paths` says they are.
    pub fn files(&self, root: &Path, kind: &str, extensions: &[&str]) -> Result<Vec<File>> {
        let default = Json::from(if kind == "analysis" { "analyses".to_owned() } else { format!("{kind}s") });
        let mut found = Vec::new();
        for folder in items(self.settings.get(format!("{kind}-paths")).unwrap_or(&default)).map(yaml::plain) {
            for path in files::find(&self.folder, &folder, extensions, &self.ignored)? {
                let below = path.strip_prefix(self.folder.join(&folder)).unwrap_or(&path).with_extension("");
                let parts = below.iter().map(|part| part.to_string_lossy().into_owned());
                found.push(File {
                    path: files::relative(root, &path),
                    fqn: [self.name.clone()].into_iter().chain(parts).collect(),
                });
            }
        }
        Ok(found)
    }
}

fn ignored(folder: &Path) -> Result<GlobSet> {
    let path = folder.join(".dbtignore");
    let text = if path.is_file() { files::read(&path)? } else { String::new() };
    let mut globs = GlobSetBuilder::new();
    for (pattern, line) in
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
    {
        let invalid = |cause: String| Error::new(cause).in_file(files::shown(&path)).at_line(line);
        if pattern.starts_with('!') {
            return Err(invalid("a pattern that starts with `!` is not supported".to_owned()));
        }
        let pattern = pattern.trim_end_matches('/');
        let pattern = pattern.strip_prefix('/').map_or(format!("**/{pattern}"), str::to_owned);
        for pattern in [format!("{pattern}/**"), pattern] {
            globs.add(Glob::new(&pattern).map_err(|error| invalid(error.to_string()))?);
        }
    }
    globs.build().map_err(Error::new)
}
