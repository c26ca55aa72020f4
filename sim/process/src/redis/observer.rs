//! The harness's own connection, on which it learns whether a command wrote and what invariants read.

use std::collections::BTreeMap;
use std::time::Duration;

use super::command::encode_command;
use super::frame::Frame;
use crate::config::RedisQuery;
use crate::socket::Socket;

/// The server's settings give this user the right to read and nothing else.
pub const OBSERVER_USER: &str = "crashpoint";
const WRITE_COUNTER: &str = "rdb_changes_since_last_save:";

/// Lists keys with their remaining milliseconds, up to about a thousand of each database that has an expiry.
const EXPIRY_SCRIPT: &str = "
    local entries = {}
    for database in redis.call('info', 'keyspace'):gmatch('db(%d+):keys=%d+,expires=[1-9]') do
      redis.call('select', database)
      for _, key in ipairs(redis.call('scan', 0, 'count', 1000)[2]) do
        table.insert(entries, {redis.sha1hex(key), redis.call('pttl', key)})
      end
    end
    return entries";
/// The replies to `HELLO`, `INFO` and [`EXPIRY_SCRIPT`] precede those of the queries.
const FIXED_REPLY_COUNT: usize = 3;

/// What the server has done between two observations.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    pub has_write: bool,
    /// The result of some query differs.
    pub has_new_result: bool,
}

#[derive(Default)]
pub struct Observer {
    socket: Option<Socket>,
    /// Each query, with its latest result.
    pub results: Vec<(RedisQuery, Frame)>,
    /// The replies of the observation in progress.
    replies: Option<Vec<Frame>>,
    write_count: String,
    /// By key, the longest time to live that it has had. It may be a lease.
    pub lifetimes: BTreeMap<String, Duration>,
}

impl Observer {
    /// Returns whether it has a connection that the server has not closed.
    pub fn check_connection(&mut self) -> bool {
        self.socket.as_mut().is_some_and(|socket| {
            socket.transfer();
            !socket.is_closed
        })
    }

    pub fn set_socket(&mut self, socket: Option<Socket>) {
        (self.socket, self.replies) = (socket, None);
    }

    pub fn is_busy(&self) -> bool {
        self.replies.is_some()
    }

    /// Starts an observation, if it is connected.
    pub fn start(&mut self) {
        let Some(socket) = &mut self.socket else { return };
        let mut bytes = [
            encode_command(&["HELLO", "3", "AUTH", OBSERVER_USER, ""]),
            encode_command(&["INFO", "persistence"]),
            encode_command(&["EVAL", EXPIRY_SCRIPT, "0"]),
        ]
        .concat();
        for (query, _) in &self.results {
            bytes.extend(
                [
                    encode_command(&["SELECT", &query.database.to_string()]),
                    encode_command(&query.arguments),
                ]
                .concat(),
            );
        }
        socket.send(&bytes);
        self.replies = Some(Vec::new());
    }

    /// Reads what has arrived. Returns whether anything was transferred.
    pub fn transfer(&mut self) -> bool {
        let (Some(socket), Some(replies)) = (&mut self.socket, &mut self.replies) else {
            return false;
        };
        let has_progress = socket.transfer();
        while let Ok(Some((frame, size))) = Frame::parse(&socket.input, true) {
            socket.take_input(size);
            replies.push(frame);
        }
        // The server closes an idle connection if its `timeout` is set.
        if socket.is_closed {
            self.set_socket(None);
        }
        has_progress
    }

    /// Ends the observation if it is complete. It has no outcome while the server is loading its data. The error is
    /// the server's reply to [`EXPIRY_SCRIPT`].
    pub fn finish(&mut self) -> Option<Result<Changes, String>> {
        let replies = self
            .replies
            .take_if(|replies| replies.len() == FIXED_REPLY_COUNT + 2 * self.results.len())?;
        let info = replies[1].value.as_str().filter(|info| !info.contains("\nloading:1"))?;
        let write_count = info.lines().find(|line| line.starts_with(WRITE_COUNTER))?.to_owned();
        if replies[2].is_error {
            return Some(Err(replies[2]
                .value
                .as_str()
                .unwrap_or_default()
                .chars()
                .take(60)
                .collect()));
        }
        let mut changes =
            Changes { has_write: write_count != self.write_count, has_new_result: false };
        self.write_count = write_count;
        for entry in replies[2].value.as_array().into_iter().flatten() {
            if let Some(millis) = entry[1].as_u64().filter(|millis| *millis > 0) {
                let lifetime = self.lifetimes.entry(entry[0].to_string()).or_default();
                *lifetime = Duration::from_secs(millis.div_ceil(1_000)).max(*lifetime);
            }
        }
        for ((_, result), [select, reply]) in
            self.results.iter_mut().zip(replies[FIXED_REPLY_COUNT..].as_chunks().0)
        {
            let reply = if select.is_error { select } else { reply };
            changes.has_new_result |= result != reply;
            result.clone_from(reply);
        }
        Some(Ok(changes))
    }
}
