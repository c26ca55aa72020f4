//! Captures what a command writes to its standard output and standard error.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use crashpoint_supervisor::Sandbox;

const MAX_TAIL_LINES: usize = 15;
const MAX_LINE_BYTES: usize = 1_000;
/// Of what a command writes without blocking, only this much of the end is read.
const MAX_READ_BYTES: u64 = 1 << 20;

pub struct OutputLog {
    file: File,
    /// The start of a line that has no terminator yet.
    partial_line: Vec<u8>,
    tail: VecDeque<String>,
    /// How much the command had printed at the last read.
    pub byte_count: u64,
}

impl OutputLog {
    pub fn capture(command: &mut Command) -> io::Result<Self> {
        let file = tempfile::Builder::new()
            .append(true)
            .tempfile_in(Sandbox::SCRATCH_DIRECTORY)?
            .into_file();
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file.try_clone()?);
        Ok(Self { file, partial_line: Vec::new(), tail: VecDeque::new(), byte_count: 0 })
    }

    /// Returns the new lines. With `is_final`, those include an unterminated one.
    pub fn read_lines(&mut self, is_final: bool) -> io::Result<Vec<String>> {
        let (size, mut bytes) =
            (self.file.metadata()?.len(), std::mem::take(&mut self.partial_line));
        if size > 0 {
            self.byte_count += size;
            let (start, read_size) = (bytes.len(), size.min(MAX_READ_BYTES));
            bytes.resize(start + read_size as usize, 0);
            self.file.read_exact_at(&mut bytes[start..], size - read_size)?;
            self.file.set_len(0)?;
        }
        let mut lines = Vec::new();
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let start = &line[..line.len().min(MAX_LINE_BYTES)];
            match line.ends_with(b"\n") || is_final {
                true => lines.push(String::from_utf8_lossy(start).trim_end().to_owned()),
                false => self.partial_line = start.to_vec(),
            }
        }
        self.tail.extend(lines.iter().cloned());
        self.tail.drain(..self.tail.len().saturating_sub(MAX_TAIL_LINES));
        Ok(lines)
    }

    /// Returns the sentence and the lines that end an error message.
    pub fn format_tail(&mut self) -> String {
        // The lines that were read earlier are still worth showing.
        let _ = self.read_lines(true);
        match self.tail.is_empty() {
            true => " It printed nothing.".to_owned(),
            false => self
                .tail
                .iter()
                .fold(" Its last output:".to_owned(), |text, line| text + "\n  " + line),
        }
    }
}
