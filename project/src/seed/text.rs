//! A seed's text as a stream, so that memory does not grow with the file.

use std::fs::File;
use std::io::{self, Read};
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

/// Gives the CSV reader one line at a time, so that it is known which line a record ends on.
pub(super) struct Lines<'a> {
    pieces: Pieces<'a>,
    piece: Vec<u8>,
    at: usize,
    /// Follows the text. It ends the last record, unless a quote is open.
    terminator: Option<u8>,
    next_line: u32,
    /// The line that was given last.
    pub line: u32,
    /// More was asked for after the terminator.
    pub is_spent: bool,
    pub failure: Option<Error>,
}

impl<'a> Lines<'a> {
    pub fn new(pieces: Pieces<'a>, terminator: u8) -> Self {
        let terminator = Some(terminator);
        Lines {
            pieces,
            piece: Vec::new(),
            at: 0,
            terminator,
            next_line: 1,
            line: 1,
            is_spent: false,
            failure: None,
        }
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.at == self.piece.len() {
            let piece = match self.pieces.next() {
                Some(Ok(piece)) => piece.into_bytes(),
                Some(Err(error)) => {
                    self.failure = Some(error);
                    return Err(io::ErrorKind::Other.into());
                }
                None if let Some(terminator) = self.terminator.take() => vec![terminator],
                None => {
                    (self.is_spent, self.line) = (true, self.next_line);
                    return Ok(0);
                }
            };
            (self.piece, self.at) = (piece, 0);
        }
        let rest = &self.piece[self.at..self.piece.len().min(self.at + buffer.len())];
        let end = rest.iter().position(|byte| *byte == b'\n');
        let length = end.map_or(rest.len(), |end| end + 1);
        buffer[..length].copy_from_slice(&rest[..length]);
        self.at += length;
        self.line = self.next_line;
        self.next_line += u32::from(end.is_some());
        Ok(length)
    }
}
