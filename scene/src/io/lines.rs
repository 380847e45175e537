//! Text, line by line, in bounded memory.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Input;
use crate::error::ensure;
use crate::{Result, limits};

/// UTF-8 out of UTF-8, or out of UTF-16 with a byte-order mark.
pub fn decoded(bytes: impl Read) -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes))
}

/// A small text file as a whole.
pub fn read_text(path: &Path) -> Result<String> {
    let input = Input::open(path)?;
    ensure!(input.length <= limits::TEXT_BYTES as u64, "the file is larger than {} bytes", limits::TEXT_BYTES);
    Ok(std::io::read_to_string(decoded(input.reader))?)
}

/// The lines of a text that are not blank, whichever way they end.
pub struct Lines<R> {
    reader: R,
    bytes: Vec<u8>,
    text: String,
    number: usize,
    after_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, bytes: Vec::new(), text: String::new(), number: 0, after_return: false }
    }

    /// The next line and its number, counted from 1.
    pub fn next(&mut self) -> Result<Option<(usize, &str)>> {
        while self.advance()? {
            if !self.bytes.trim_ascii().is_empty() {
                self.text.clear();
                self.text.push_str(&String::from_utf8_lossy(&self.bytes));
                return Ok(Some((self.number, &self.text)));
            }
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        self.number += 1;
        if self.after_return && self.reader.fill_buf()?.first() == Some(&b'\n') {
            self.reader.consume(1);
        }
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok(!self.bytes.is_empty());
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let taken = end.unwrap_or(buffer.len());
            self.bytes.extend(&buffer[..taken]);
            self.after_return = buffer.get(taken) == Some(&b'\r');
            self.reader.consume(taken + usize::from(end.is_some()));
            let limit = limits::TEXT_BYTES;
            ensure!(self.bytes.len() <= limit, "line {} is longer than {limit} bytes", self.number);
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
