//! Finds the rows and cells in CSV text.
//!
//! The `csv` crate cannot say where a row ends without parsing it, nor whether a cell was quoted. The
//! first is needed to decode on every core, and the second to trim only the cells that were not.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2};
use wide::u8x16;

use crate::connectors::format::Fault;

#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub separator: u8,
    pub newline: u8,
    pub quotes_span_lines: bool,
}

impl Syntax {
    /// The span of each row, without its line break. A last row that has none ends with the bytes.
    pub fn rows(self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let rest = bytes.get(start..).filter(|rest| !rest.is_empty())?;
            let row = start..start + self.row_length(rest).unwrap_or(rest.len());
            start = row.end + 1;
            Some(row)
        })
    }

    fn row_length(self, bytes: &[u8]) -> Option<usize> {
        if !self.quotes_span_lines {
            return memchr(self.newline, bytes);
        }
        let mut at = 0;
        loop {
            at += memchr2(self.newline, b'"', &bytes[at..])?;
            if bytes[at] == self.newline {
                return Some(at);
            }
            let before =
                bytes[..at].iter().rfind(|&&byte| byte == self.separator || !byte.is_ascii_whitespace());
            let opens_cell = before.is_none_or(|&byte| byte == self.separator);
            at += 1 + if opens_cell { closing_quote(&bytes[at + 1..])? + 1 } else { 0 };
        }
    }

    /// Replaces `cells` by those of one row.
    pub fn cells<'a>(self, row: &'a str, cells: &mut Vec<Cow<'a, str>>) -> Result<(), Fault> {
        cells.clear();
        let mut rest = Some(row);
        while let Some(text) = rest {
            let split = |text: &'a str| match text.bytes().position(|byte| byte == self.separator) {
                Some(at) => (&text[..at], Some(&text[at + 1..])),
                None => (text, None),
            };
            let (plain, after) = split(text);
            if !plain.trim_ascii_start().starts_with('"') {
                cells.push(plain.trim_ascii().into());
                rest = after;
                continue;
            }
            let fault = |cause| Fault::new(cause).in_column(cells.len() + 1);
            let quoted = &text.trim_ascii_start()[1..];
            let length = closing_quote(quoted.as_bytes()).ok_or_else(|| fault("its quote never closes"))?;
            let (content, (trailer, after)) = (&quoted[..length], split(&quoted[length + 1..]));
            if !trailer.trim_ascii().is_empty() {
                return Err(fault("text follows its closing quote; write a quote inside a cell as two"));
            }
            cells.push(if content.contains('"') {
                content.replace("\"\"", "\"").into()
            } else {
                content.into()
            });
            rest = after;
        }
        Ok(())
    }
}

/// The first quote that is not one of a pair.
fn closing_quote(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// Visits the place of every separator and newline, and then the end if no newline is there.
#[inline(always)]
pub fn for_each_break(bytes: &[u8], separator: u8, newline: u8, mut visit: impl FnMut(usize)) {
    let (blocks, rest) = bytes.as_chunks::<64>();
    let mut last = [b'0'; 64];
    last[..rest.len()].copy_from_slice(rest);
    if bytes.last() != Some(&newline) {
        last[rest.len()] = newline;
    }
    let (separator, newline) = (u8x16::splat(separator), u8x16::splat(newline));
    for (number, block) in blocks.iter().chain([&last]).enumerate() {
        let mut breaks = 0;
        for (lane, &part) in block.as_chunks::<16>().0.iter().enumerate() {
            let part = u8x16::from(part);
            breaks |=
                u64::from((part.simd_eq(separator) | part.simd_eq(newline)).to_bitmask()) << (16 * lane);
        }
        while breaks != 0 {
            visit(number * 64 + breaks.trailing_zeros() as usize);
            breaks &= breaks - 1;
        }
    }
}
