//! The files that a host has beyond those of the real machine.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{make_unsupported, reject_if};
use crate::host::Host;
use crate::sys;

/// Each start-up reads them all, to identify its snapshot.
const MAX_TOTAL_BYTES: u64 = 32 << 20;

#[derive(PartialEq, Hash)]
enum Node {
    /// An opaque directory hides the entries that the real machine has there.
    Directory {
        mode: u32,
        is_opaque: bool,
    },
    File {
        mode: u32,
        contents: Vec<u8>,
    },
    Link(PathBuf),
    /// The file of the real machine has been removed.
    Whiteout,
}

#[derive(Default)]
pub struct FileListing {
    /// The key is the path on the host.
    nodes: BTreeMap<PathBuf, Node>,
    /// The kernel sets these from the real clock, so they are not part of the hash.
    modification_times: BTreeMap<PathBuf, SystemTime>,
    byte_count: u64,
}

impl Hash for FileListing {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.nodes.hash(hasher);
    }
}

/// Removes the file or the directory at `path`, if there is one.
fn remove_path(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

impl FileListing {
    pub fn read(host: &Host) -> io::Result<Self> {
        let mut listing = Self::default();
        for (layer, path) in host.list_layers() {
            let source = PathBuf::from(format!("/proc/self/fd/{}", layer.as_raw_fd()));
            listing.add_entries(&source, path, source.metadata()?.dev())?;
        }
        Ok(listing)
    }

    /// Adds what `source` has on `device`. The host sees that directory as `directory`.
    fn add_entries(&mut self, source: &Path, directory: &Path, device: u64) -> io::Result<()> {
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            let (source, path, metadata) =
                (entry.path(), directory.join(entry.file_name()), entry.metadata()?);
            let mode = metadata.mode();
            let node = match metadata.file_type() {
                _ if metadata.dev() != device => continue,
                kind if kind.is_dir() => {
                    self.add_entries(&source, &path, device)?;
                    Node::Directory {
                        mode,
                        is_opaque: sys::has_attribute(&source, c"user.overlay.opaque"),
                    }
                }
                kind if kind.is_file() && metadata.nlink() == 1 => {
                    self.byte_count += metadata.len();
                    reject_if(self.byte_count > MAX_TOTAL_BYTES, "large files")?;
                    self.modification_times.insert(path.clone(), metadata.modified()?);
                    Node::File { mode, contents: fs::read(source)? }
                }
                kind if kind.is_symlink() => Node::Link(fs::read_link(source)?),
                kind if kind.is_char_device() => Node::Whiteout,
                _ => {
                    return Err(make_unsupported(format_args!(
                        "the special file {}",
                        path.display()
                    )));
                }
            };
            self.nodes.insert(path, node);
        }
        Ok(())
    }

    /// Turns the files of the current host, which are `before`, into these.
    pub(super) fn apply_changes(&self, before: &Self) -> io::Result<()> {
        let mut removed = before.nodes.keys().filter(|path| !self.nodes.contains_key(*path));
        removed.try_for_each(|path| remove_path(path))?;
        for (path, node) in
            self.nodes.iter().filter(|(path, node)| before.nodes.get(*path) != Some(node))
        {
            if !matches!(node, Node::File { .. } | Node::Directory { is_opaque: false, .. }) {
                remove_path(path)?;
            }
            match node {
                Node::Directory { .. } => fs::create_dir_all(path)?,
                Node::File { contents, .. } => {
                    let mut file = File::create(path)?;
                    file.write_all(contents)?;
                    file.set_modified(self.modification_times[path])?
                }
                Node::Link(target) => symlink(target, path)?,
                Node::Whiteout => {}
            }
            if let Node::Directory { mode, .. } | Node::File { mode, .. } = *node
                && path.metadata()?.mode() != mode
            {
                fs::set_permissions(path, Permissions::from_mode(mode))?;
            }
        }
        Ok(())
    }
}
