//! Reads what `/proc` says of the sandbox's processes.

use std::ops::Range;
use std::os::fd::RawFd;
use std::time::Duration;
use std::{fs, io};

use nix::unistd::Pid;

/// A file of `key: value` lines.
pub struct Fields(String);

impl Fields {
    pub fn read_status(tid: Pid) -> io::Result<Self> {
        read_text(tid, "status").map(Self)
    }

    pub fn read_descriptor_info(tid: Pid, fd: RawFd) -> io::Result<Self> {
        read_text(tid, &format!("fdinfo/{fd}")).map(Self)
    }

    pub fn get_text(&self, key: &str) -> Option<&str> {
        self.list_texts(key).next()
    }

    pub fn list_texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix(':'))
            .map(str::trim)
    }

    pub fn get_number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get_text(key)?.parse().ok()
    }
}

fn read_text(tid: Pid, name: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/{name}"))?).into_owned())
}

/// The signal masks of a thread, with bit `n - 1` for signal `n`.
pub struct Signals {
    pending: u64,
    blocked: u64,
    ignored: u64,
    caught: u64,
}

impl Signals {
    pub fn read(tid: Pid) -> io::Result<Self> {
        let status = Fields::read_status(tid)?;
        let get_mask = |key| {
            let mask = status.get_text(key).and_then(|text| u64::from_str_radix(text, 16).ok());
            mask.ok_or(io::ErrorKind::InvalidData)
        };
        let caught = get_mask("SigCgt")?;
        let ignored_by_default = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH]
            .map(get_bit)
            .iter()
            .sum::<u64>();
        Ok(Self {
            pending: get_mask("SigPnd")? | get_mask("ShdPnd")?,
            blocked: get_mask("SigBlk")?,
            ignored: get_mask("SigIgn")? | ignored_by_default & !caught,
            caught,
        })
    }

    /// Returns whether a signal is pending that would interrupt a blocking call.
    pub fn has_interrupt(&self) -> bool {
        self.pending & !self.blocked & !self.ignored != 0
    }

    pub fn has_pending(&self) -> bool {
        self.pending != 0
    }

    pub fn is_caught(&self, signal: i32) -> bool {
        self.caught & get_bit(signal) != 0
    }

    pub fn is_ignored(&self, signal: i32) -> bool {
        self.ignored & get_bit(signal) != 0
    }
}

fn get_bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Returns the command line of a thread's process, for an error message.
pub fn describe_process(tid: Pid) -> String {
    read_text(tid, "cmdline").unwrap_or_default().replace('\0', " ").trim_end().to_owned()
}

/// Returns the CPU time that a thread has used, and whether it is in an interruptible sleep.
pub fn read_activity(tid: Pid) -> Option<(Duration, bool)> {
    let text = read_text(tid, &format!("task/{tid}/stat")).ok()?;
    let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
    let tick_count = fields.get(11)?.parse::<u64>().ok()? + fields.get(12)?.parse::<u64>().ok()?;
    Some((Duration::from_millis(tick_count * 10), fields[0] == "S"))
}

/// Returns the resident anonymous memory of a thread's process, in bytes.
pub fn read_private_memory(tid: Pid) -> Option<u64> {
    let status = Fields::read_status(tid).ok()?;
    Some(status.get_text("RssAnon")?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// Returns the number of the system call in which a thread sleeps.
pub fn read_syscall_number(tid: Pid) -> Option<i64> {
    read_text(tid, "syscall").ok()?.split_whitespace().next()?.parse().ok()
}

/// Returns the open descriptors of a process, in increasing order.
pub fn list_descriptors(pid: Pid) -> Vec<RawFd> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// One line of `/proc/PID/maps`.
pub struct MapEntry {
    pub range: Range<u64>,
    pub protection: i32,
    pub is_shared: bool,
    pub offset: u64,
    pub device: String,
    pub inode: u64,
    pub name: String,
}

impl MapEntry {
    fn parse(line: &str) -> Option<Self> {
        let parse_hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let ((start, end), permissions) = (fields.next()?.split_once('-')?, fields.next()?);
        let flags = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
        Some(Self {
            range: parse_hex(start)?..parse_hex(end)?,
            protection: flags
                .iter()
                .filter(|flag| permissions.contains(flag.0))
                .map(|flag| flag.1)
                .sum(),
            is_shared: permissions.ends_with('s'),
            offset: parse_hex(fields.next()?)?,
            device: fields.next()?.to_owned(),
            inode: fields.next()?.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_start().to_owned(),
        })
    }
}

pub fn read_mappings(tid: Pid) -> io::Result<Vec<MapEntry>> {
    Ok(read_text(tid, "maps")?.lines().filter_map(MapEntry::parse).collect())
}

/// Returns each mapping with its fields in `smaps`.
pub fn read_detailed_mappings(pid: Pid) -> io::Result<Vec<(MapEntry, Fields)>> {
    let mut mappings = Vec::<(MapEntry, Fields)>::new();
    for line in read_text(pid, "smaps")?.lines() {
        match (MapEntry::parse(line), mappings.last_mut()) {
            (Some(entry), _) => mappings.push((entry, Fields(String::new()))),
            (None, Some((_, Fields(text)))) => text.extend([line, "\n"]),
            (None, None) => {}
        }
    }
    Ok(mappings)
}

pub fn find_vdso(pid: Pid) -> io::Result<u64> {
    let found = read_mappings(pid)?.into_iter().find(|entry| entry.name == "[vdso]");
    Ok(found.ok_or(io::ErrorKind::NotFound)?.range.start)
}

/// Returns the fields of `/proc/PID/stat`, indexed by their numbers in the manual. One that is no
/// unsigned number is zero.
pub fn read_statistics(pid: Pid) -> io::Result<Vec<u64>> {
    let text = read_text(pid, "stat")?;
    let fields = text.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok([0; 3].into_iter().chain(fields.map(|field| field.parse().unwrap_or(0))).collect())
}

pub const LAST_PID_PATH: &str = "/proc/sys/kernel/ns_last_pid";

pub fn read_last_pid() -> io::Result<Pid> {
    fs::read_to_string(LAST_PID_PATH)?.trim().parse().map(Pid::from_raw).map_err(io::Error::other)
}

/// A byte of a shared mapping, identified in the same way by every process that maps it.
#[derive(Clone, PartialEq, Eq)]
pub struct SharedLocation {
    device: String,
    inode: u64,
    offset: u64,
}

/// Returns the location of `address`, or `None` if it is not in a shared mapping.
pub fn find_shared_location(tid: Pid, address: u64) -> Option<SharedLocation> {
    let is_match = |entry: &MapEntry| entry.is_shared && entry.range.contains(&address);
    let MapEntry { range, offset, device, inode, .. } =
        read_mappings(tid).ok()?.into_iter().find(is_match)?;
    Some(SharedLocation { device, inode, offset: offset + address - range.start })
}

/// If `pid` is a `/bin/sh -c` that does not handle `SIGTERM`, returns its newest child among `processes`.
pub fn find_shell_command(pid: Pid, processes: &[Pid]) -> Option<Pid> {
    let is_shell =
        std::fs::read(format!("/proc/{pid}/cmdline")).ok()?.starts_with(b"/bin/sh\0-c\0");
    if !is_shell || Signals::read(pid).ok()?.is_caught(libc::SIGTERM) {
        return None;
    }
    let is_child = |child: &Pid| {
        Fields::read_status(*child)
            .is_ok_and(|status| status.get_number("PPid") == Some(pid.as_raw()))
    };
    processes.iter().copied().rfind(is_child)
}
