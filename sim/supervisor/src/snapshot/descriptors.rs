//! The descriptor tables of a tree's processes, and the open file descriptions that they share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::backing::Backings;
use super::injector::{Injector, SCRATCH_ADDRESS};
use super::sockets::{SocketImage, find_peer};
use super::{make_unsupported, reject_if};
use crate::procfs::{self, Fields};
use crate::state::State;
use crate::sys;

/// How many events fit into the scratch memory.
const MAX_EPOLL_EVENTS: u64 = 4_096;

enum Object {
    Path(PathBuf),
    /// The field is an index into [`Backings`].
    Backing(usize),
    EventCounter {
        count: u64,
        is_semaphore: bool,
    },
    Epoll,
    /// The field is the signal mask.
    Signals(u64),
    /// The second field is the index of the other end of a socket pair.
    Socket(Box<SocketImage>, Option<usize>),
}

struct Description {
    object: Object,
    flags: i32,
    position: u64,
}

#[derive(Default)]
pub struct Descriptions {
    entries: Vec<Description>,
    /// A duplicate of each entry, until the capture is finished.
    files: Vec<File>,
}

/// The interest list of an epoll descriptor.
struct InterestList {
    fd: u64,
    /// Each is a descriptor, and the bytes of its `epoll_event`.
    interests: Vec<(u64, Vec<u8>)>,
    has_events: bool,
}

#[derive(Default)]
pub struct DescriptorTable {
    /// Each is a descriptor, the index of its description, and its `O_CLOEXEC` flag.
    entries: Vec<(u64, usize, i32)>,
    /// Those of the epoll descriptors that no earlier process has.
    interest_lists: Vec<InterestList>,
}

fn parse_hex(text: &str) -> io::Result<u64> {
    u64::from_str_radix(text, 16).map_err(io::Error::other)
}

fn capture_object(
    link: &Path,
    file: &File,
    info: &Fields,
    backings: &mut Backings,
) -> io::Result<Object> {
    let (name, metadata) = (fs::read_link(link)?, file.metadata()?);
    let get_hex = |key| parse_hex(info.get_text(key).unwrap_or_default());
    let is_unlinked =
        metadata.is_file() && (metadata.nlink() == 0 || backings.is_output(&metadata));
    Ok(match name.to_str().unwrap_or_default() {
        "anon_inode:[eventfd]" => Object::EventCounter {
            count: get_hex("eventfd-count")?,
            is_semaphore: info.get_number("eventfd-semaphore") == Some(1),
        },
        "anon_inode:[eventpoll]" => Object::Epoll,
        "anon_inode:[signalfd]" => Object::Signals(get_hex("sigmask")?),
        text if text.starts_with("socket:") => {
            Object::Socket(SocketImage::capture(file)?.into(), None)
        }
        text if text.starts_with("pipe:") || name.is_absolute() && is_unlinked => {
            Object::Backing(backings.capture_file(link, &name, &metadata)?)
        }
        _ if name.is_absolute() && name.exists() && !metadata.file_type().is_fifo() => {
            Object::Path(name)
        }
        text => return Err(make_unsupported(format_args!("a descriptor of {text}"))),
    })
}

fn capture_interests(pid: Pid, fd: RawFd, file: &File, info: &Fields) -> io::Result<InterestList> {
    let parse_interest = |line: &str| {
        let words: Vec<_> = line.split([' ', ':']).filter(|word| !word.is_empty()).collect();
        let [target, "events", events, "data", data, "pos", _, "ino", inode, ..] = words[..] else {
            return Err(make_unsupported(format_args!("the epoll entry {line}")));
        };
        let is_renumbered =
            fs::metadata(format!("/proc/{pid}/fd/{target}"))?.ino() != parse_hex(inode)?;
        reject_if(is_renumbered, "an epoll entry whose descriptor is closed")?;
        let event =
            [&(parse_hex(events)? as u32).to_ne_bytes()[..], &parse_hex(data)?.to_ne_bytes()]
                .concat();
        Ok((target.parse().map_err(io::Error::other)?, event))
    };
    let interests = info.list_texts("tfd").map(parse_interest).collect::<io::Result<_>>()?;
    Ok(InterestList { fd: fd as u64, interests, has_events: sys::is_readable(file.as_fd())? })
}

impl Descriptions {
    /// Captures the descriptors of `pid`, and adds the descriptions that are new.
    pub fn capture_table(
        &mut self,
        state: &State,
        pid: Pid,
        backings: &mut Backings,
    ) -> io::Result<DescriptorTable> {
        let mut table = DescriptorTable::default();
        for fd in procfs::list_descriptors(pid) {
            let (file, info) = (
                File::from(state.duplicate_descriptor(pid, fd)?),
                Fields::read_descriptor_info(pid, fd)?,
            );
            let flags = i32::from_str_radix(info.get_text("flags").unwrap_or_default(), 8)
                .map_err(io::Error::other)?;
            reject_if(info.get_text("lock").is_some(), "a file lock")?;
            let mut index = 0;
            while index < self.files.len()
                && !sys::is_same_description(file.as_fd(), self.files[index].as_fd())?
            {
                index += 1;
            }
            table.entries.push((fd as u64, index, flags & libc::O_CLOEXEC));
            if index == self.files.len() {
                let object = capture_object(
                    format!("/proc/{pid}/fd/{fd}").as_ref(),
                    &file,
                    &info,
                    backings,
                )?;
                if matches!(object, Object::Epoll) {
                    table.interest_lists.push(capture_interests(pid, fd, &file, &info)?);
                }
                let position = info.get_number("pos").unwrap_or(0);
                self.entries.push(Description {
                    object,
                    flags: flags & !libc::O_CLOEXEC,
                    position,
                });
                self.files.push(file);
            }
        }
        Ok(table)
    }

    /// Matches the ends of the socket pairs. It must follow the last `capture_table`.
    pub fn finish_capture(&mut self) -> io::Result<()> {
        let files = std::mem::take(&mut self.files);
        let is_paired = |index: &usize| matches!(&self.entries[*index].object, Object::Socket(socket, _) if socket.is_paired);
        let ends: Vec<_> = (0..files.len()).filter(is_paired).collect();
        for &index in &ends {
            let found =
                find_peer(&files[index], ends.iter().map(|other| (*other, &files[*other])))?;
            reject_if(found.is_none(), "a socket pair with an end outside of the tree")?;
            if let Object::Socket(_, peer) = &mut self.entries[index].object {
                *peer = found;
            }
        }
        Ok(())
    }

    /// Opens each description in the process of `injector`. Returns their descriptors, from `first_spare` on.
    pub fn restore(
        &self,
        injector: &mut Injector<'_>,
        backings: &[u64],
        first_spare: u64,
    ) -> io::Result<Vec<u64>> {
        let mut fds = vec![0; self.entries.len()];
        for (index, &Description { ref object, flags, position }) in self.entries.iter().enumerate()
        {
            let fd = match object {
                Object::Path(path) => injector.open(path, flags)?,
                Object::Backing(backing) => {
                    let flags = flags & !(libc::O_NOFOLLOW | libc::O_TMPFILE);
                    injector
                        .open(format!("/proc/self/fd/{}", backings[*backing]).as_ref(), flags)?
                }
                Object::EventCounter { count, is_semaphore } => {
                    let fd = injector.call(libc::SYS_eventfd2, &[0, u64::from(*is_semaphore)])?;
                    injector
                        .duplicate_descriptor(fd)?
                        .write_all(&count.to_ne_bytes())
                        .map(|()| fd)?
                }
                Object::Epoll => injector.call(libc::SYS_epoll_create1, &[])?,
                Object::Signals(mask) => injector.call(
                    libc::SYS_signalfd,
                    &[u64::MAX, injector.write_bytes(&mask.to_ne_bytes())?, 8],
                )?,
                Object::Socket(socket, None) => {
                    injector.call(libc::SYS_socket, &socket.arguments)?
                }
                Object::Socket(_, Some(peer)) if *peer < index => fds[index],
                Object::Socket(socket, Some(peer)) => {
                    let arguments = [&socket.arguments[..], &[SCRATCH_ADDRESS]].concat();
                    let [fd, peer_fd] =
                        injector.query::<[u32; 2]>(libc::SYS_socketpair, &arguments)?;
                    fds[*peer] = injector.move_descriptor(peer_fd.into(), first_spare)?;
                    fd.into()
                }
            };
            if let Object::Socket(socket, _) = object {
                socket.restore(&injector.duplicate_descriptor(fd)?)?;
            }
            if flags & libc::O_NONBLOCK != 0 {
                injector.call(libc::SYS_fcntl, &[fd, libc::F_SETFL as u64, flags as u64])?;
            }
            if position != 0 {
                injector.call(libc::SYS_lseek, &[fd, position])?;
            }
            fds[index] = injector.move_descriptor(fd, first_spare)?;
        }
        Ok(fds)
    }
}

impl DescriptorTable {
    /// Returns a number above all of its descriptors.
    pub fn get_limit(&self) -> u64 {
        self.entries.iter().map(|entry| entry.0 + 1).max().unwrap_or(0)
    }

    /// Replaces the descriptors of the process of `injector`. `descriptions` are among those, above the limit.
    pub fn restore(&self, injector: &mut Injector<'_>, descriptions: &[u64]) -> io::Result<()> {
        let limit = self.get_limit();
        if limit > 0 {
            injector.call(libc::SYS_close_range, &[0, limit - 1])?;
        }
        for &(fd, index, flags) in &self.entries {
            injector.call(libc::SYS_dup3, &[descriptions[index], fd, flags as u64])?;
        }
        injector.call(libc::SYS_close_range, &[limit, u32::MAX.into()])?;
        for &InterestList { fd, ref interests, has_events } in &self.interest_lists {
            for (target, event) in interests {
                injector.call(
                    libc::SYS_epoll_ctl,
                    &[fd, libc::EPOLL_CTL_ADD as u64, *target, injector.write_bytes(event)?],
                )?;
            }
            // An edge-triggered entry reports its state when it is added, which the original had consumed.
            if !has_events {
                injector.call(libc::SYS_epoll_wait, &[fd, SCRATCH_ADDRESS, MAX_EPOLL_EVENTS])?;
            }
        }
        Ok(())
    }
}
