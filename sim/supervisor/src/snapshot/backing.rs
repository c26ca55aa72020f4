//! The objects that have contents and no name: pipes, unlinked files and shared memory.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::Pid;

use super::injector::{Injector, SCRATCH_ADDRESS};
use super::reject_if;

const MAX_BYTES: u64 = 64 << 20;

/// Identifies the file that is the standard output and the standard error of a new process.
#[derive(Clone, Copy, PartialEq)]
pub struct OutputFile([u64; 2]);

impl OutputFile {
    /// Fails unless both streams of `pid` are one regular file.
    pub fn identify(pid: Pid) -> io::Result<Self> {
        let [output, errors] = [1, 2].map(|fd| fs::metadata(format!("/proc/{pid}/fd/{fd}")));
        let (output, errors) = (output?, errors?);
        reject_if(
            !output.is_file() || Self::from(&output) != Self::from(&errors),
            "output that is not one file",
        )?;
        Ok(Self::from(&output))
    }
}

impl From<&fs::Metadata> for OutputFile {
    fn from(metadata: &fs::Metadata) -> Self {
        Self([metadata.dev(), metadata.ino()])
    }
}

#[derive(Clone, Copy, PartialEq)]
enum BackingKind {
    Output,
    Pipe,
    Memory,
}

struct Backing {
    kind: BackingKind,
    /// What `/proc` calls it, and its inode.
    identity: (PathBuf, u64),
    contents: Vec<u8>,
    /// A process can set that of an unlinked file, as a heartbeat.
    modified_at: Option<SystemTime>,
}

pub struct Backings {
    output: OutputFile,
    entries: Vec<Backing>,
}

impl Backings {
    pub fn new(output: OutputFile) -> Self {
        Self { output, entries: Vec::new() }
    }

    pub fn get_byte_count(&self) -> usize {
        self.entries.iter().map(|backing| backing.contents.len()).sum()
    }

    pub fn is_output(&self, metadata: &fs::Metadata) -> bool {
        OutputFile::from(metadata) == self.output
    }

    fn find_or_add(&mut self, kind: BackingKind, name: &Path, inode: u64) -> usize {
        let identity = (name.to_owned(), inode);
        self.entries.iter().position(|backing| backing.identity == identity).unwrap_or_else(|| {
            self.entries.push(Backing { kind, identity, contents: Vec::new(), modified_at: None });
            self.entries.len() - 1
        })
    }

    /// Returns the index of the pipe or the file that `link`, an entry of `/proc/PID/fd`, calls `name`.
    pub fn capture_file(
        &mut self,
        link: &Path,
        name: &Path,
        metadata: &fs::Metadata,
    ) -> io::Result<usize> {
        reject_if(metadata.len() > MAX_BYTES, "a large unlinked file")?;
        let kind = match metadata.is_file() {
            true if self.is_output(metadata) => BackingKind::Output,
            true => BackingKind::Memory,
            false => BackingKind::Pipe,
        };
        let (index, mut contents) = (self.find_or_add(kind, name, metadata.ino()), Vec::new());
        let mut file =
            OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(link)?;
        match file.read_to_end(&mut contents) {
            // Reading has emptied the pipe.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => file.write_all(&contents)?,
            result => drop(result?),
        }
        self.entries[index].contents = contents;
        self.entries[index].modified_at =
            metadata.modified().ok().filter(|_| kind == BackingKind::Memory);
        Ok(index)
    }

    /// Returns the index of the shared memory `name`, of which a mapping has `contents` at `offset`.
    pub fn capture_memory(
        &mut self,
        name: &Path,
        inode: u64,
        offset: usize,
        contents: &[u8],
    ) -> usize {
        let index = self.find_or_add(BackingKind::Memory, name, inode);
        let stored = &mut self.entries[index].contents;
        stored.resize(stored.len().max(offset + contents.len()), 0);
        stored[offset..][..contents.len()].copy_from_slice(contents);
        index
    }

    /// Creates each object in the process of `injector`. Returns their descriptors, from `first_spare` on.
    pub fn restore(&self, injector: &mut Injector<'_>, first_spare: u64) -> io::Result<Vec<u64>> {
        let restore_backing = |Backing { kind, contents, modified_at, .. }: &Backing| {
            let fd = match kind {
                BackingKind::Output => injector.call(libc::SYS_dup, &[1])?,
                BackingKind::Memory => {
                    injector.call(libc::SYS_memfd_create, &[injector.write_bytes(&[0])?])?
                }
                BackingKind::Pipe => {
                    let [reader, writer] =
                        injector.query::<[u32; 2]>(libc::SYS_pipe, &[SCRATCH_ADDRESS])?;
                    let fd = injector.open(
                        format!("/proc/self/fd/{reader}").as_ref(),
                        libc::O_RDWR | libc::O_NONBLOCK,
                    )?;
                    injector.call(libc::SYS_close, &[reader.into()])?;
                    injector.call(libc::SYS_close, &[writer.into()]).map(|_| fd)?
                }
            };
            let mut file = injector.duplicate_descriptor(fd)?;
            file.write_all(contents)?;
            modified_at.map(|time| file.set_modified(time)).transpose()?;
            injector.move_descriptor(fd, first_spare)
        };
        self.entries.iter().map(restore_backing).collect()
    }
}
