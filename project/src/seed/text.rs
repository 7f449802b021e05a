//! A seed's text as a stream, so that memory does not grow with the file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::{Error, Result, files, fingerprint};

const MAX_BYTES: u64 = 256 << 20;
/// State keeps a document for each piece.
const PIECE_BYTES: u64 = 1 << 20;

/// Text in pieces, which may end anywhere between two characters.
pub type Pieces<'a> = Box<dyn Iterator<Item = Result<String>> + Send + 'a>;

/// A file's text, without a byte order mark.
pub(crate) fn pieces(path: &Path) -> Result<Pieces<'static>> {
    let (mut file, path) = (files::open(path, MAX_BYTES)?, path.to_owned());
    let (mut rest, mut line, mut is_first) = (Vec::new(), 1, true);
    let mut next = move |file: &mut File| {
        let mut bytes = std::mem::take(&mut rest);
        bytes.reserve_exact(PIECE_BYTES as usize);
        let read = file.take(PIECE_BYTES).read_to_end(&mut bytes);
        if read.map_err(|error| files::unreadable(&path, error))? > 0
            && let Err(cut) = str::from_utf8(&bytes)
            && cut.error_len().is_none()
        {
            rest = bytes.split_off(cut.valid_up_to());
        }
        if bytes.is_empty() && rest.is_empty() {
            return Ok(None);
        }
        let mut text = files::decode(bytes, &path, line)?;
        line += text.bytes().filter(|byte| *byte == b'\n').count() as u32;
        if std::mem::take(&mut is_first) {
            files::drop_byte_order_mark(&mut text);
        }
        Ok(Some(text))
    };
    Ok(Box::new(std::iter::from_fn(move || next(&mut file).transpose())))
}

/// The same pieces, and then `error` unless all of them together have this hash.
pub(super) fn checked<'a>(mut pieces: Pieces<'a>, hash: String, error: Error) -> Pieces<'a> {
    let mut hasher = Some(Sha256::new());
    Box::new(std::iter::from_fn(move || match pieces.next() {
        Some(piece) => {
            hasher.as_mut()?.update(piece.as_deref().unwrap_or_default());
            Some(piece)
        }
        None => (fingerprint::finish(hasher.take()?) != hash).then(|| Err(error.clone())),
    }))
}
