//! Replaces the vDSO's functions, so that a process reads the simulated clock without a stop.
//!
//! The supervisor publishes the time in the last word of the initial stack, which the kernel leaves
//! unused. Its low byte counts down the reads that remain. At zero a read becomes a system call, so a
//! loop that waits for the clock still stops.

use std::ffi::CStr;
use std::time::Duration;

use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::clock::{START_TIME, START_UPTIME};
use crate::{memory, sys};

/// The address is fixed, because address space randomization is off.
const CLOCK_WORD: u64 = 0x7fff_ffff_eff8;
pub const CLOCK_READS_PER_STOP: u8 = u8::MAX;
const STUBS_SIZE: usize = 400;
const INJECTION_OFFSET: u64 = 3 * ENTRY_SIZE;
/// The filter stops a thread at this call, which is never injected.
pub const INJECTION_END_CALL: i64 = libc::SYS_rseq;
/// The offset between two entry points in the stubs.
const ENTRY_SIZE: u64 = 128;
const PAGE_SIZE: u64 = 4_096;

// Position-independent code, which is only ever copied. It has the entry points of clock_gettime,
// gettimeofday and time, in that order, and then that of an injected call.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".balign 8",
    ".globl crashpoint_vdso_stubs",
    ".hidden crashpoint_vdso_stubs",
    "crashpoint_vdso_stubs:",
    "  cmp edi, 7",
    "  ja 2f",
    "  mov r8d, {start_time}",
    "  mov eax, {wall_clocks}",
    "  bt eax, edi",
    "  jc 3f",
    "  mov r8d, {start_uptime}",
    "  mov eax, {monotonic_clocks}",
    "  bt eax, edi",
    "  jnc 2f",
    "3: call 7f",
    "  jz 2f",
    "  imul rdx, rdx, 1000",
    "  mov [rsi], rax",
    "  mov [rsi + 8], rdx",
    "  xor eax, eax",
    "  ret",
    "2: mov eax, {clock_gettime}",
    "  syscall",
    "  ret",
    ".org crashpoint_vdso_stubs + {entry_size}",
    "  test rsi, rsi",
    "  jnz 4f",
    "  test rdi, rdi",
    "  jz 4f",
    "  mov r8d, {start_time}",
    "  call 7f",
    "  jz 4f",
    "  mov [rdi], rax",
    "  mov [rdi + 8], rdx",
    "  xor eax, eax",
    "  ret",
    "4: mov eax, {gettimeofday}",
    "  syscall",
    "  ret",
    ".org crashpoint_vdso_stubs + 2 * {entry_size}",
    "  mov r8d, {start_time}",
    "  call 7f",
    "  jz 6f",
    "  test rdi, rdi",
    "  jz 5f",
    "  mov [rdi], rax",
    "5: ret",
    "6: mov eax, {time}",
    "  syscall",
    "  ret",
    // Returns the seconds plus r8 in rax, and the microseconds in rdx. It sets ZF if no read remains.
    "7: movabs rcx, {clock_word}",
    "  mov rax, [rcx]",
    "  test al, al",
    "  jz 8f",
    "  dec byte ptr [rcx]",
    "  shr rax, 8",
    "  xor edx, edx",
    "  mov ecx, 1000000",
    "  div rcx",
    "  add rax, r8",
    "8: ret",
    ".org crashpoint_vdso_stubs + {injection_offset}",
    "  mov rax, r12",
    "  syscall",
    "  mov rdi, rax",
    "  mov eax, {injection_end_call}",
    "  syscall",
    ".org crashpoint_vdso_stubs + {stubs_size}",
    ".popsection",
    start_time = const START_TIME.as_secs(),
    start_uptime = const START_UPTIME.as_secs(),
    wall_clocks = const 1 << libc::CLOCK_REALTIME | 1 << libc::CLOCK_REALTIME_COARSE,
    monotonic_clocks = const 1 << libc::CLOCK_MONOTONIC | 1 << libc::CLOCK_MONOTONIC_RAW | 1 << libc::CLOCK_MONOTONIC_COARSE | 1 << libc::CLOCK_BOOTTIME,
    clock_gettime = const libc::SYS_clock_gettime,
    gettimeofday = const libc::SYS_gettimeofday,
    time = const libc::SYS_time,
    clock_word = const CLOCK_WORD,
    entry_size = const ENTRY_SIZE,
    injection_offset = const INJECTION_OFFSET,
    injection_end_call = const INJECTION_END_CALL,
    stubs_size = const STUBS_SIZE,
);

// SAFETY: the assembly above defines this symbol as `STUBS_SIZE` read-only bytes, aligned to 8.
unsafe extern "C" {
    #[link_name = "crashpoint_vdso_stubs"]
    safe static STUBS: [i64; STUBS_SIZE / 8];
}

fn find_stubs_offset(tid: Pid, base: u64) -> nix::Result<u64> {
    // The image ends with its section headers, which nothing reads at run time, and then padding.
    let (headers_offset, header_count) =
        (memory::read::<u64>(tid, base + 40)?, memory::read::<u16>(tid, base + 60)?);
    Ok((headers_offset + 64 * u64::from(header_count)).next_multiple_of(PAGE_SIZE)
        - STUBS_SIZE as u64)
}

/// Returns the address of the code that executes an injected call, in the vDSO at `base`.
pub fn find_injection_stub(tid: Pid, base: u64) -> nix::Result<u64> {
    Ok(base + find_stubs_offset(tid, base)? + INJECTION_OFFSET)
}

/// Patches the vDSO that a process has just mapped at `base`.
pub fn patch_vdso(tid: Pid, base: u64) -> nix::Result<()> {
    let write_word =
        |offset: u64, word| ptrace::write(tid, (base + offset) as ptrace::AddressType, word);
    let stubs_offset = find_stubs_offset(tid, base)?;
    for (offset, word) in (stubs_offset..).step_by(8).zip(STUBS) {
        write_word(offset, word)?;
    }
    let replace = |name: &CStr, make_code: &dyn Fn(u64) -> [u8; 8]| {
        sys::find_vdso_symbol(name)
            .map_or(Ok(()), |offset| write_word(offset, i64::from_le_bytes(make_code(offset))))
    };
    for (name, index) in
        [c"__vdso_clock_gettime", c"__vdso_gettimeofday", c"__vdso_time"].into_iter().zip(0..)
    {
        // jmp rel32
        replace(name, &|offset| {
            (0xe9 | (stubs_offset + index * ENTRY_SIZE - offset - 5) << 8).to_le_bytes()
        })?;
    }
    // mov eax, SYS_getcpu; syscall; ret
    let [low, high, ..] = libc::SYS_getcpu.to_le_bytes();
    replace(c"__vdso_getcpu", &|_| [0xb8, low, high, 0, 0, 0x0f, 0x05, 0xc3])?;
    // mov rax, -ENOSYS; ret
    replace(c"__vdso_getrandom", &|_| {
        [0x48, 0xc7, 0xc0, -libc::ENOSYS as u8, 0xff, 0xff, 0xff, 0xc3]
    })
}

/// Lets the process of `tid` read `time`, which is whole microseconds. With `None`, each read is a system call.
pub fn publish_time(tid: Pid, time: Option<Duration>) -> nix::Result<()> {
    let word =
        time.map_or(0, |time| (time.as_micros() as u64) << 8 | u64::from(CLOCK_READS_PER_STOP));
    memory::write(tid, CLOCK_WORD, word)
}

/// Returns whether the process has used all the reads of a published time.
pub fn has_exhausted_clock(tid: Pid) -> bool {
    memory::read::<u8>(tid, CLOCK_WORD) == Ok(0)
}
