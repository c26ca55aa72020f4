//! Configures a new network namespace so that TCP on its loopback interface uses no real timer.

use std::os::fd::AsRawFd;
use std::{fs, io};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

const LOOPBACK_INDEX: u32 = 1;
const RTAX_QUICKACK: u16 = 15;

const SETTINGS: [(&str, &str); 7] = [
    // Services listen on ports such as 80.
    ("ip_unprivileged_port_start", "0"),
    // No socket lingers in TIME_WAIT.
    ("tcp_max_tw_buckets", "0"),
    // These make the amount of data in flight depend on real time.
    ("tcp_autocorking", "0"),
    ("tcp_congestion_control", "reno"),
    ("tcp_moderate_rcvbuf", "0"),
    ("tcp_slow_start_after_idle", "0"),
    ("tcp_no_metrics_save", "1"),
];

pub fn configure_loopback() -> io::Result<()> {
    for (name, value) in SETTINGS {
        fs::write(format!("/proc/sys/net/ipv4/{name}"), value)?;
    }
    // As in a default Docker container, there is no `::1`. A kernel without IPv6 lacks the setting.
    let ipv6_setting = "/proc/sys/net/ipv6/conf/lo/disable_ipv6";
    if fs::exists(ipv6_setting)? {
        fs::write(ipv6_setting, "1")?;
    }
    let up = libc::IFF_UP as u32;
    send_request(libc::RTM_SETLINK, 0, bytemuck::cast_slice(&[0, LOOPBACK_INDEX, up, up]))?;
    // Immediate acknowledgements also keep Nagle's algorithm from delaying a write.
    for (address, prefix_length) in [([127, 0, 0, 0], 8), ([127, 0, 0, 1], 32)] {
        let (table, scope) = (libc::RT_TABLE_LOCAL, libc::RT_SCOPE_HOST);
        let header = [
            libc::AF_INET as u8,
            prefix_length,
            0,
            0,
            table,
            libc::RTPROT_KERNEL,
            scope,
            libc::RTN_LOCAL,
        ];
        let route = [
            [&header[..], &[0; 4]].concat(),
            encode_attribute(libc::RTA_DST, &address),
            encode_attribute(libc::RTA_PREFSRC, &[127, 0, 0, 1]),
            encode_attribute(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()),
            encode_attribute(
                libc::RTA_METRICS,
                &encode_attribute(RTAX_QUICKACK, &1u32.to_ne_bytes()),
            ),
        ];
        send_request(libc::RTM_NEWROUTE, libc::NLM_F_REPLACE, &route.concat())?;
    }
    Ok(())
}

/// Encodes a netlink attribute. The length of `value` must be a multiple of four.
fn encode_attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [bytemuck::cast_slice(&[4 + value.len() as u16, kind]), value].concat()
}

/// Sends one rtnetlink request, and waits for its acknowledgement.
fn send_request(kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
    let netlink = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    let header = [16 + body.len() as u32, bytemuck::cast([kind, flags]), 0, 0];
    send(netlink.as_raw_fd(), &[bytemuck::cast_slice(&header), body].concat(), MsgFlags::empty())?;
    let mut response = [0i32; 5];
    recv(netlink.as_raw_fd(), bytemuck::cast_slice_mut(&mut response), MsgFlags::empty())?;
    match response[4] {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}
