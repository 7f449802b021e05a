//! Finding and reading a project's files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use globset::GlobSet;
use walkdir::WalkDir;

use crate::{Error, Result};

/// The largest model, macro, audit, test or config file.
pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file's text, without a byte order mark and with plain line ends.
pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    open(path, MAX_FILE_BYTES)?.read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    let mut text = decode(bytes, path, 1)?;
    drop_byte_order_mark(&mut text);
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

pub(crate) fn open(path: &Path, limit: u64) -> Result<File> {
    if std::fs::metadata(path).map_err(|error| unreadable(path, error))?.len() > limit {
        return Err(
            Error::new(format!("the file is over the limit of {} MiB", limit >> 20)).in_file(shown(path))
        );
    }
    File::open(path).map_err(|error| unreadable(path, error))
}

pub(crate) fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Error::new(format!("cannot read it: {error}")).in_file(shown(path))
}

/// `bytes` start on this line of the file.
pub(crate) fn decode(bytes: Vec<u8>, path: &Path, line: u32) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        Error::new("the file is not UTF-8 text")
            .in_file(shown(path))
            .at_line(line + before.iter().filter(|&&byte| byte == b'\n').count() as u32)
            .hint("save it with the UTF-8 encoding")
    })
}

pub(crate) fn drop_byte_order_mark(text: &mut String) {
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
}

/// The files under `root/folder` that have one of the extensions, in name order.
pub(crate) fn find(
    root: &Path,
    folder: &str,
    extensions: &[&str],
    ignored: &GlobSet,
) -> Result<Vec<PathBuf>> {
    let folder = root.join(folder);
    let mut found = Vec::new();
    if !folder.is_dir() {
        return Ok(found);
    }
    // Editors, notebooks and mounted volumes keep their copies in hidden files and folders.
    let visible = |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in
        WalkDir::new(&folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible)
    {
        let entry = entry.map_err(|error| Error::new(error).in_file(shown(&folder)))?;
        let extension = entry.path().extension().unwrap_or_default();
        let wanted =
            entry.file_type().is_file() && extensions.iter().any(|e| extension.eq_ignore_ascii_case(e));
        if wanted && !ignored.is_match(relative(root, entry.path())) {
            found.push(entry.into_path());
        }
    }
    Ok(found)
}

pub(crate) fn relative(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).display().to_string()
}

/// A path as the user would type it here.
pub(crate) fn shown(path: &Path) -> String {
    relative(&std::env::current_dir().unwrap_or_default(), path)
}

/// The line that a byte is on, counted from 1.
pub(crate) fn line_at(text: &str, offset: usize) -> u32 {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count() as u32
}

pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let written =
        std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| std::fs::write(path, text));
    written.map_err(|error| Error::new(format!("cannot write it: {error}")).in_file(shown(path)))
}
