//! Connects the two ends of a tunnel, which are on different replicas.

use super::error::Result;
use super::http_session::Segment;
use super::replica::Replica;

/// Connects a caller that waits without sending to a replica of its callee, which may speak first.
pub fn connect_silent_sessions(replicas: &mut [Replica<'_>]) -> Result<bool> {
    for index in 0..replicas.len() {
        let mut sessions =
            replicas[index].process.iter_mut().flat_map(|process| &mut process.http_sessions);
        if let Some((id, callee)) = sessions
            .find_map(|session| session.take_silence().then_some((session.id, session.callee)))
        {
            let server = replicas
                .iter()
                .position(|replica| replica.config.name == callee && replica.process.is_some());
            send_segment(replicas, server, Segment { tunnel_id: id, bytes: Vec::new() })?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Writes `segment` to the server's end of its tunnel, which is first opened to the replica `server`.
pub fn send_segment(
    replicas: &mut [Replica<'_>],
    server: Option<usize>,
    segment: Segment,
) -> Result<()> {
    let is_open = |replica: &Replica<'_>| {
        let mut sessions = replica.process.iter().flat_map(|process| &process.http_sessions);
        sessions.any(|session| session.id == segment.tunnel_id && session.upstream.is_some())
    };
    let server = server.filter(|_| !replicas.iter().any(is_open));
    let opened = server.map(|index| replicas[index].connect()).transpose()?.flatten();
    let mut sessions = replicas
        .iter_mut()
        .flat_map(|replica| &mut replica.process)
        .flat_map(|process| &mut process.http_sessions);
    if let Some(session) = sessions.find(|session| session.id == segment.tunnel_id) {
        session.upstream = session.upstream.take().or(opened);
        match &mut session.upstream {
            Some(upstream) => upstream.send(&segment.bytes),
            None => session.is_finished = true,
        }
    }
    Ok(())
}
