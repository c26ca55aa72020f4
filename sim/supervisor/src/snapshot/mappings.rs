//! The address space of a process: its mappings, and the pages that differ from their files.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirEntryExt, FileExt};
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::backing::Backings;
use super::injector::{Injector, SCRATCH_ADDRESS};
use super::reject_if;
use crate::memory;
use crate::procfs::{self, MapEntry};

const PAGE_SIZE: usize = 4_096;
/// A run of modified pages of this size is restored into huge pages, which take far fewer faults.
const MIN_HUGE_RUN_BYTES: usize = 2 << 20;
const MAX_SHARED_BYTES: u64 = 64 << 20;
/// The bits of a `pagemap` entry.
const PAGE_IS_STORED: u64 = 3 << 62;
const PAGE_IS_FILE: u64 = 1 << 61;
/// The flags of `smaps` that `mmap` sets, and those that `madvise` does.
const MAP_FLAGS: [(&str, i32); 2] = [("gd", libc::MAP_GROWSDOWN), ("nr", libc::MAP_NORESERVE)];
const ADVICE_FLAGS: [(&str, i32); 2] = [("dc", libc::MADV_DONTFORK), ("wf", libc::MADV_WIPEONFORK)];

#[derive(PartialEq)]
enum Source {
    Anonymous,
    /// A path, and the flags to open it with.
    File(PathBuf, i32),
    /// The field is an index into [`Backings`].
    Backing(usize),
}

struct Mapping {
    range: Range<u64>,
    protection: i32,
    flags: i32,
    advice: Vec<i32>,
    source: Source,
    offset: u64,
    /// The address and the contents of each run of modified pages.
    pages: Vec<(u64, Vec<u8>)>,
}

pub struct AddressSpace {
    mappings: Vec<Mapping>,
    vdso_address: u64,
}

/// The kernel provides these, or the supervisor does.
fn is_provided(entry: &MapEntry) -> bool {
    entry.range.start == SCRATCH_ADDRESS
        || ["[vdso", "[vvar", "[vsyscall"].iter().any(|name| entry.name.starts_with(name))
}

/// Reads the pages of `range` that are neither absent nor those of a file.
fn read_modified_pages(
    range: &Range<u64>,
    page_map: &File,
    memory: &File,
) -> io::Result<Vec<(u64, Vec<u8>)>> {
    let mut entries = vec![0u64; (range.end - range.start) as usize / PAGE_SIZE];
    page_map.read_exact_at(
        bytemuck::cast_slice_mut(&mut entries),
        range.start / PAGE_SIZE as u64 * 8,
    )?;
    let is_modified = |entry: &u64| entry & PAGE_IS_STORED != 0 && entry & PAGE_IS_FILE == 0;
    let (mut pages, mut address) = (Vec::new(), range.start);
    for run in entries.chunk_by(|a, b| is_modified(a) == is_modified(b)) {
        if is_modified(&run[0]) {
            let mut contents = vec![0; run.len() * PAGE_SIZE];
            memory.read_exact_at(&mut contents, address)?;
            pages.push((address, contents));
        }
        address += (run.len() * PAGE_SIZE) as u64;
    }
    Ok(pages)
}

/// Returns the path of the file that was mapped as `name`, unless it has none.
fn find_mapped_file(name: &Path, inode: u64) -> io::Result<Option<PathBuf>> {
    if fs::exists(name)? {
        return Ok(Some(name.to_owned()));
    }
    // `sem_open` maps a temporary file there, and then links it to its final name.
    let siblings =
        name.parent().filter(|parent| *parent == "/dev/shm").map(fs::read_dir).transpose()?;
    Ok(siblings
        .into_iter()
        .flatten()
        .flatten()
        .find(|entry| entry.ino() == inode)
        .map(|entry| entry.path()))
}

impl AddressSpace {
    pub fn capture(pid: Pid, backings: &mut Backings) -> io::Result<Self> {
        let (page_map, memory) =
            (File::open(format!("/proc/{pid}/pagemap"))?, File::open(format!("/proc/{pid}/mem"))?);
        let mut mappings = Vec::new();
        for (entry, details) in procfs::read_detailed_mappings(pid)?
            .into_iter()
            .filter(|(entry, _)| !is_provided(entry))
        {
            let MapEntry { range, protection, is_shared, offset, inode, name, .. } = entry;
            let has_flag = |flag| {
                details
                    .get_text("VmFlags")
                    .is_some_and(|flags| flags.split(' ').any(|known| known == flag))
            };
            let list_values = |table: &[(&'static str, i32)]| {
                Vec::from_iter(table.iter().filter(|entry| has_flag(entry.0)).map(|entry| entry.1))
            };
            let source = if inode == 0 && !is_shared {
                Source::Anonymous
            } else if let Some(path) = find_mapped_file(name.as_ref(), inode)? {
                Source::File(
                    path,
                    if is_shared && has_flag("mw") { libc::O_RDWR } else { libc::O_RDONLY },
                )
            } else {
                reject_if(
                    !is_shared || name.starts_with("/SYSV"),
                    "a mapping of a removed file or of System V memory",
                )?;
                reject_if(
                    offset + range.end - range.start > MAX_SHARED_BYTES,
                    "large shared memory",
                )?;
                let mut contents = vec![0; (range.end - range.start) as usize];
                memory.read_exact_at(&mut contents, range.start)?;
                Source::Backing(backings.capture_memory(
                    name.as_ref(),
                    inode,
                    offset as usize,
                    &contents,
                ))
            };
            // A runtime can reserve terabytes that it never touches.
            let has_pages = !is_shared
                && ["Anonymous", "Swap"].iter().any(|key| details.get_text(key) != Some("0 kB"));
            let pages = if has_pages {
                read_modified_pages(&range, &page_map, &memory)?
            } else {
                Vec::new()
            };
            let sharing = if is_shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
            let flags =
                list_values(&MAP_FLAGS).into_iter().sum::<i32>() | sharing | libc::MAP_FIXED;
            mappings.push(Mapping {
                range,
                protection,
                flags,
                advice: list_values(&ADVICE_FLAGS),
                source,
                offset,
                pages,
            });
        }
        Ok(Self { mappings, vdso_address: procfs::find_vdso(pid)? })
    }

    pub fn get_byte_count(&self) -> usize {
        self.mappings
            .iter()
            .flat_map(|mapping| &mapping.pages)
            .map(|(_, contents)| contents.len())
            .sum()
    }

    /// Replaces the memory of the process of `injector`. `backings` are its descriptors of those.
    pub fn restore(&self, injector: &mut Injector<'_>, backings: &[u64]) -> io::Result<()> {
        let pid = injector.tid;
        reject_if(procfs::find_vdso(pid)? != self.vdso_address, "a vDSO that has moved")?;
        for MapEntry { range, .. } in
            procfs::read_mappings(pid)?.into_iter().filter(|entry| !is_provided(entry))
        {
            injector.call(libc::SYS_munmap, &[range.start, range.end - range.start])?;
        }
        let memory = File::options().write(true).open(format!("/proc/{pid}/mem"))?;
        for group in self.mappings.chunk_by(|a, b| a.source == b.source) {
            let (fd, source_flags) = match &group[0].source {
                Source::Anonymous => (0, libc::MAP_ANONYMOUS),
                Source::File(path, flags) => (injector.open(path, *flags)?, 0),
                Source::Backing(index) => (backings[*index], 0),
            };
            for Mapping { range, protection, flags, advice, offset, pages, .. } in group {
                let size = range.end - range.start;
                injector.call(
                    libc::SYS_mmap,
                    &[
                        range.start,
                        size,
                        *protection as u64,
                        (flags | source_flags) as u64,
                        fd,
                        *offset,
                    ],
                )?;
                for advice in advice {
                    injector.call(libc::SYS_madvise, &[range.start, size, *advice as u64])?;
                }
                for (address, contents) in pages {
                    if contents.len() >= MIN_HUGE_RUN_BYTES && source_flags != 0 {
                        // It fails on a kernel that has no huge pages.
                        let arguments =
                            [*address, contents.len() as u64, libc::MADV_HUGEPAGE as u64];
                        let _ = injector.call(libc::SYS_madvise, &arguments);
                    }
                    // The file can write to protected pages, but takes longer.
                    match protection & libc::PROT_WRITE {
                        0 => memory.write_all_at(contents, *address)?,
                        _ => memory::write_bytes(pid, *address, contents)?,
                    }
                }
            }
            if matches!(group[0].source, Source::File(..)) {
                injector.call(libc::SYS_close, &[fd])?;
            }
        }
        Ok(())
    }
}
