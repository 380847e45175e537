//! Text, line by line, in bounded memory.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Input;
use crate::error::{bail, ensure};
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

/// The lines of a text, whichever way they end.
pub struct Lines<R> {
    reader: R,
    bytes: Vec<u8>,
    text: String,
    number: usize,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, bytes: Vec::new(), text: String::new(), number: 0 }
    }

    /// The next line that is not blank.
    pub fn next_text(&mut self) -> Result<Option<&str>> {
        while self.next()?.is_some() {
            if !self.bytes.trim_ascii().is_empty() {
                self.text.clear();
                self.text.push_str(&String::from_utf8_lossy(&self.bytes));
                return Ok(Some(&self.text));
            }
        }
        Ok(None)
    }

    /// The number of the next line, counted from 1, and the line with its ending.
    pub fn next(&mut self) -> Result<Option<(usize, &[u8])>> {
        self.bytes.clear();
        self.number += 1;
        loop {
            let buffer = self.reader.fill_buf()?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let taken = end.map_or(buffer.len(), |end| end + 1);
            self.bytes.extend(&buffer[..taken]);
            self.reader.consume(taken);
            let (length, limit) = (self.bytes.len() - usize::from(end.is_some()), limits::TEXT_BYTES);
            ensure!(length <= limit, "line {} is longer than {limit} bytes", self.number);
            if end.is_some() || taken == 0 {
                break;
            }
        }
        if self.bytes.ends_with(b"\r") && self.reader.fill_buf()?.starts_with(b"\n") {
            self.bytes.push(b'\n');
            self.reader.consume(1);
        }
        Ok((!self.bytes.is_empty()).then_some((self.number, &self.bytes)))
    }
}

/// The lines of a header, up to and with the first whose first word is `last`.
pub fn read_header(reader: impl BufRead, last: &str) -> Result<Vec<Vec<u8>>> {
    let (mut lines, mut header) = (Lines::new(reader.take(limits::TEXT_BYTES as u64)), Vec::new());
    while let Some((_, line)) = lines.next()? {
        header.push(line.iter().copied().filter(|byte| !matches!(byte, b'\n' | b'\r')).collect());
        let first_word = line.trim_ascii().split(u8::is_ascii_whitespace).next().unwrap_or_default();
        if first_word.eq_ignore_ascii_case(last.as_bytes()) {
            return Ok(header);
        }
    }
    bail!("the header has no `{last}` within {} bytes: the file is cut off, or of another format", limits::TEXT_BYTES)
}
