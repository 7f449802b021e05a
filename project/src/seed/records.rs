//! CSV text as records of cells.

use super::text::Pieces;
use crate::{Error, Result};

/// The characters that mean something. Each is ASCII, so none is a part of another character.
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quote: u8,
    pub escape: Option<u8>,
    /// Without one, a line's end is a record's.
    pub terminator: Option<u8>,
    pub double_quote: bool,
    pub skip_initial_space: bool,
}

pub(super) struct Records<'a> {
    pub syntax: Syntax,
    is_special: [bool; 256],
    pieces: Pieces<'a>,
    piece: Vec<u8>,
    at: usize,
    next_line: u32,
    /// Where the record starts.
    pub line: u32,
    /// The record's cells, one after another, and where each ends.
    text: String,
    ends: Vec<usize>,
    /// Every cell but the first was written after a space.
    pub is_spaced: bool,
}

impl<'a> Records<'a> {
    pub fn new(pieces: Pieces<'a>, syntax: Syntax) -> Self {
        let mut is_special = [false; 256];
        for byte in [syntax.delimiter, syntax.quote, b'\n', b'\r']
            .into_iter()
            .chain(syntax.escape)
            .chain(syntax.terminator)
        {
            is_special[usize::from(byte)] = true;
        }
        let (piece, text, ends) = Default::default();
        Records {
            syntax,
            is_special,
            pieces,
            piece,
            at: 0,
            next_line: 1,
            line: 1,
            text,
            ends,
            is_spaced: false,
        }
    }

    pub fn cell(&self, at: usize) -> Option<&str> {
        let start = at.checked_sub(1).map_or(Some(&0), |before| self.ends.get(before))?;
        Some(&self.text[*start..*self.ends.get(at)?])
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..).map_while(|at| self.cell(at))
    }

    #[inline]
    fn peek(&mut self) -> Result<Option<u8>> {
        while self.at == self.piece.len() {
            let Some(piece) = self.pieces.next() else { return Ok(None) };
            (self.piece, self.at) = (piece?.into_bytes(), 0);
        }
        Ok(Some(self.piece[self.at]))
    }

    #[inline]
    fn take(&mut self) -> Result<Option<u8>> {
        let byte = self.peek()?;
        self.at += usize::from(byte.is_some());
        if byte == Some(b'\n') || (byte == Some(b'\r') && self.peek()? != Some(b'\n')) {
            self.next_line += 1;
        }
        Ok(byte)
    }

    /// Copies up to the next byte that may mean something, and takes that one.
    fn take_after_plain(&mut self, text: &mut Vec<u8>) -> Result<Option<u8>> {
        let rest = &self.piece[self.at..];
        let plain = rest.iter().position(|byte| self.is_special[usize::from(*byte)]).unwrap_or(rest.len());
        text.extend_from_slice(&rest[..plain]);
        self.at += plain;
        self.take()
    }

    /// Whatever they hold, quotes included.
    pub fn skip_lines(&mut self, count: u32) -> Result<()> {
        while self.next_line <= count && self.take()?.is_some() {}
        Ok(())
    }

    /// False when no record is left. A blank line, and the LF of a CRLF, are a record of one empty cell.
    pub fn advance(&mut self) -> Result<bool> {
        if self.peek()?.is_none() {
            return Ok(false);
        }
        let mut text = std::mem::take(&mut self.text).into_bytes();
        text.clear();
        self.ends.clear();
        (self.line, self.is_spaced) = (self.next_line, true);
        let (mut ends, mut has_more) = (std::mem::take(&mut self.ends), true);
        while has_more {
            self.is_spaced &= ends.is_empty() || self.peek()? == Some(b' ');
            has_more = self.read_cell(&mut text)?;
            ends.push(text.len());
        }
        (self.text, self.ends) = (String::from_utf8(text).map_err(Error::new)?, ends);
        Ok(true)
    }

    /// True if a delimiter follows.
    fn read_cell(&mut self, text: &mut Vec<u8>) -> Result<bool> {
        let Syntax { delimiter, quote, escape, skip_initial_space, .. } = self.syntax;
        while skip_initial_space && self.peek()? == Some(b' ') {
            self.take()?;
        }
        if self.peek()? == Some(quote) {
            self.read_quoted(text)?;
        }
        loop {
            match self.take_after_plain(text)? {
                Some(byte) if byte == delimiter => return Ok(true),
                Some(byte) if Some(byte) == escape && byte != quote => text.extend(self.take()?),
                Some(byte) if !self.ends_record(byte) => text.push(byte),
                _ => return Ok(false),
            }
        }
    }

    fn ends_record(&self, byte: u8) -> bool {
        self.syntax.terminator.map_or(byte == b'\n' || byte == b'\r', |terminator| byte == terminator)
    }

    fn read_quoted(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let Syntax { delimiter, quote, escape, double_quote, .. } = self.syntax;
        let line = self.next_line;
        self.take()?;
        while let Some(byte) = self.take_after_plain(text)? {
            if byte != quote {
                text.extend(if Some(byte) == escape { self.take()? } else { Some(byte) });
                continue;
            }
            match self.peek()? {
                Some(next) if next == quote && double_quote => text.extend(self.take()?),
                // This one opens a later row's cell, and the rows between would become one value.
                Some(next) if self.next_line > line && next != delimiter && !self.ends_record(next) => break,
                _ => return Ok(()),
            }
        }
        let hint = "a quote within a value is written twice, with quotes around the whole value";
        Err(Error::new("a quote is never closed").at_line(line).hint(hint))
    }
}
