//! Builds a host's root directory from overlays of the real one, with their upper layers in memory.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::Mode;
use nix::unistd::{chdir, pivot_root};

use crate::error::{Context, Result};
use crate::sys;

/// The mount point under which the new root is assembled. A host does not see the real `/sys`.
const STAGING_DIRECTORY: &str = "/sys";
const NEW_ROOT: &str = "/sys/root";
const NONE: Option<&str> = None;

/// A directory that a host sees under another path.
#[derive(Clone)]
pub struct Volume {
    /// A directory below [`Sandbox::SCRATCH_DIRECTORY`](crate::Sandbox::SCRATCH_DIRECTORY).
    pub source: PathBuf,
    /// Its absolute path on the host.
    pub target: PathBuf,
    /// Whether the host's writes change `source`. Otherwise they are discarded with the host.
    pub is_shared: bool,
}

/// A directory in memory that receives a host's writes, and the path at which the host sees it.
pub type Layer = (OwnedFd, PathBuf);

pub fn open_path(path: &Path) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
}

/// Replaces the root of this process's mount namespace, which must be a new one. Returns its layers.
pub fn replace_root(
    writable_directories: &[PathBuf],
    files: &[(PathBuf, Vec<u8>)],
    volumes: &[Volume],
) -> Result<Vec<Layer>> {
    let mount_points = list_mount_points().context("list the mounts")?;
    let mut builder = Builder { mount_points, layer_count: 0, layers: Vec::new() };
    mount_tmpfs(STAGING_DIRECTORY)
        .and_then(|()| builder.mount_tmpfs_layer(NEW_ROOT.as_ref()))
        .context("mount a tmpfs")?;
    builder.mirror_entries(Path::new("/")).context("mirror the root directory")?;
    let canonicalize =
        |path: &PathBuf| path.canonicalize().context(format_args!("find {}", path.display()));
    let mut directories =
        writable_directories.iter().map(canonicalize).collect::<Result<Vec<_>>>()?;
    // An overlay hides any that is already mounted below it.
    directories.sort();
    for directory in directories.iter().filter(|directory| directory.parent().is_some()) {
        builder
            .mirror_directory(directory)
            .context(format_args!("mount an overlay on {}", directory.display()))?;
    }
    for Volume { source, target, is_shared } in volumes {
        let path = get_target(target);
        fs::create_dir_all(&path)
            .and_then(|()| {
                if *is_shared { bind(source, &path) } else { builder.mount_overlay(source, &path) }
            })
            .context(format_args!("mount {}", target.display()))?;
    }
    create_system_directories().context("create /dev, /proc and /sys")?;
    chdir(NEW_ROOT)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
        .and_then(|()| chdir("/"))
        .context("change the root directory")?;
    for (index, (path, contents)) in files.iter().enumerate() {
        replace_file(index, path, contents)
            .context(format_args!("write {} on a host", path.display()))?;
    }
    Ok(builder.layers)
}

fn get_target(path: &Path) -> PathBuf {
    Path::new(NEW_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

fn mount_tmpfs(path: impl AsRef<Path>) -> io::Result<()> {
    fs::create_dir_all(&path)?;
    Ok(mount(
        Some("tmpfs"),
        path.as_ref(),
        Some("tmpfs"),
        MsFlags::empty(),
        Some("mode=755,size=1g"),
    )?)
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

fn list_mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mounts")?;
    let fields = table
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
    Ok(fields.map(decode_mount_point).collect())
}

/// Decodes the octal escapes with which the kernel writes white space and backslashes.
fn decode_mount_point(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

struct Builder {
    mount_points: Vec<PathBuf>,
    layer_count: usize,
    layers: Vec<Layer>,
}

impl Builder {
    fn add_layer(&mut self, source: &Path, target: &Path) -> io::Result<()> {
        let path = Path::new("/").join(target.strip_prefix(NEW_ROOT).unwrap_or(target));
        self.layers.push((open_path(source)?, path));
        Ok(())
    }

    fn mount_tmpfs_layer(&mut self, target: &Path) -> io::Result<()> {
        mount_tmpfs(target).and_then(|()| self.add_layer(target, target))
    }

    /// Without privileges, an overlay cannot cover a directory that has a mount below it. Such a directory is
    /// rebuilt from its entries.
    fn mirror_directory(&mut self, directory: &Path) -> io::Result<()> {
        let target = get_target(directory);
        if self.mount_points.iter().any(|point| point != directory && point.starts_with(directory))
        {
            self.mount_tmpfs_layer(&target)?;
            return self.mirror_entries(directory);
        }
        self.mount_overlay(directory, &target)
    }

    fn mount_overlay(&mut self, directory: &Path, target: &Path) -> io::Result<()> {
        self.layer_count += 1;
        let layer = format!("{STAGING_DIRECTORY}/{}", self.layer_count);
        for path in [format!("{layer}/upper").as_ref(), format!("{layer}/work").as_ref(), target] {
            fs::create_dir_all(path)?;
        }
        let mode = directory.metadata()?.permissions().mode();
        fs::set_permissions(format!("{layer}/upper"), Permissions::from_mode(mode))?;
        // A descriptor's path needs no escaping in the options.
        let lower = open_path(directory)?;
        let fd = lower.as_raw_fd();
        let options = format!(
            "lowerdir=/proc/self/fd/{fd},upperdir={layer}/upper,workdir={layer}/work,userxattr"
        );
        mount(Some("overlay"), target, Some("overlay"), MsFlags::empty(), Some(options.as_str()))?;
        self.add_layer(format!("{layer}/upper").as_ref(), target)
    }

    fn mirror_entries(&mut self, directory: &Path) -> io::Result<()> {
        let mut paths = fs::read_dir(directory)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| !["/dev", "/proc", "/sys"].map(Path::new).contains(&path.as_path()));
        paths.sort();
        for path in paths {
            let target = get_target(&path);
            // An entry can disappear, and a directory can be unreadable or of a type that no overlay accepts.
            // The host then lacks it, as it lacks sockets and devices.
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_symlink() {
                symlink(fs::read_link(&path)?, target)?;
            } else if metadata.is_file() {
                File::create(&target)?;
                bind(&path, &target)?;
                sys::make_mount_read_only(&target)?;
            } else if metadata.is_dir() && self.mirror_directory(&path).is_err() {
                let _ = fs::remove_dir(target);
            }
        }
        Ok(())
    }
}

fn create_system_directories() -> io::Result<()> {
    let get_path = |path: &str| get_target(Path::new(path));
    for directory in ["dev/shm", "proc", "sys/devices/system/cpu/cpu0"] {
        fs::create_dir_all(get_path(directory))?;
    }
    for device in ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"] {
        File::create(get_path(device))?;
        bind(Path::new(device), &get_path(device))?;
    }
    for (name, suffix) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{suffix}"), get_path("dev").join(name))?;
    }
    for name in ["online", "possible", "present"] {
        fs::write(get_path("sys/devices/system/cpu").join(name), "0\n")?;
    }
    bind(Path::new("/proc"), &get_path("proc"))?;
    // If the real user is root, it owns the kernel's settings.
    bind(Path::new("/proc/sys"), &get_path("proc/sys"))?;
    Ok(sys::make_mount_read_only(&get_path("proc/sys"))?)
}

/// Mounts the new contents over the file, which may be read-only or belong to another user.
fn replace_file(index: usize, path: &Path, contents: &[u8]) -> io::Result<()> {
    if !path.exists() {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // It can be a link to a file that the host lacks.
        let _ = fs::remove_file(path);
        return fs::write(path, contents);
    }
    let source = PathBuf::from(format!("/dev/.file-{index}"));
    fs::write(&source, contents)?;
    bind(&source, path)
}
