//! A simulated machine: its network, its files and its name.

mod file_system;
mod network;

use std::fs::File;
use std::io;
use std::path::PathBuf;

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{fchdir, sethostname};

use crate::error::{Context, Result};
use crate::sandbox::Sandbox;

use file_system::Layer;
pub use file_system::Volume;
use nix::sys::statfs::fstatfs;

/// What distinguishes a host from the real machine.
#[derive(Clone, Default)]
pub struct HostSpec {
    /// The host's name.
    pub name: String,
    /// Absolute paths of directories that must accept writes. Below a directory of another user, such as
    /// root, a host can otherwise only read.
    pub writable_directories: Vec<PathBuf>,
    /// The absolute paths and the contents of files to add or replace, such as `/etc/hosts`.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Directories of the sandbox to mount.
    pub volumes: Vec<Volume>,
}

/// A machine that has only a loopback interface, and a copy-on-write view of the real machine's files.
///
/// The real machine's Unix sockets refuse its connections. Its files outlast its processes, and are
/// discarded when both they and the `Host` are gone.
pub struct Host {
    namespaces: Namespaces,
    layers: Vec<Layer>,
}

impl Host {
    /// Creates a host.
    pub fn create(_sandbox: &Sandbox, spec: &HostSpec) -> Result<Self> {
        restore_namespaces_after(|| {
            let flags = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET;
            unshare(flags | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)
                .context("create a host's namespaces")?;
            sethostname(&spec.name).context(format_args!("name a host `{}`", spec.name))?;
            network::configure_loopback().context("configure a host's network")?;
            let layers =
                file_system::replace_root(&spec.writable_directories, &spec.files, &spec.volumes)?;
            let namespaces = Namespaces::open_current().context("open a host's namespaces")?;
            Ok(Self { namespaces, layers })
        })?
    }

    /// Calls `body` on this host. The sockets and the files that it opens remain this host's.
    pub fn enter<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        restore_namespaces_after(|| self.join().context("enter a host").map(|()| body()))?
    }

    /// Returns whether the host's writes have used all of its 1 GiB, so that some may have failed.
    pub fn is_disk_full(&self) -> bool {
        self.layers
            .iter()
            .any(|(layer, _)| fstatfs(layer).is_ok_and(|status| status.blocks_free() == 0))
    }

    /// Moves this process to the host.
    pub(crate) fn join(&self) -> nix::Result<()> {
        self.namespaces.join()
    }

    pub(crate) fn list_layers(&self) -> &[Layer] {
        &self.layers
    }
}

struct Namespaces(Vec<File>);

impl Namespaces {
    fn open_current() -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/self/ns/{name}"));
        ["net", "ipc", "uts", "mnt"].into_iter().map(open).collect::<io::Result<_>>().map(Self)
    }

    fn join(&self) -> nix::Result<()> {
        self.0.iter().try_for_each(|namespace| setns(namespace, CloneFlags::empty()))
    }
}

fn restore_namespaces_after<T>(body: impl FnOnce() -> T) -> Result<T> {
    let original = Namespaces::open_current().context("open the sandbox's namespaces")?;
    let directory =
        file_system::open_path("/proc/self/cwd".as_ref()).context("open the working directory")?;
    let result = body();
    original.join().context("return to the sandbox's namespaces")?;
    // The directory may be one that the user cannot search, in which no relative path worked either.
    let _ = fchdir(directory);
    Ok(result)
}
