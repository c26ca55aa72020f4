//! The methods of the classes `basic`, `confirm` and `tx`.

use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::protocol::{AMQPClass, AMQPSoftError, confirm, tx};
use crashpoint_core::Time;
use crashpoint_core::model::Step;

use super::arguments::check_names;
use super::connection::{Mode, Outcome, Routed};
use super::declarations::{access_queue, find_exchange, refuse_method, resolve_queue};
use super::exception::{Exception, Result};
use super::host::{FLUSH_DELAY, Host};
use super::protocol::Content;
use super::queue::{ChannelKey, Consumer, Entry, Publication};

/// Enqueues a message, or returns it to its publisher. Returns `false` if a queue has rejected it.
fn enqueue_routed(
    host: &mut Host,
    step: &mut Step,
    channel: ChannelKey,
    Routed { publication, queues, is_mandatory }: Routed,
    durable_at: Time,
) -> bool {
    // What a full queue dead-letters reaches another queue after the message itself.
    let mut queues = Vec::from_iter(queues);
    queues
        .sort_by_key(|name| host.queues.get(name).is_some_and(|queue| queue.exceeds_max_length(1)));
    let rejected_count =
        queues.iter().filter(|name| !host.enqueue(step, name, &publication, durable_at)).count();
    let Publication { exchange, key, content } = publication;
    if queues.is_empty() && is_mandatory {
        let method = basic::Return {
            reply_code: AMQPSoftError::NOROUTE.get_id(),
            reply_text: "NO_ROUTE".into(),
            exchange: exchange.into(),
            routing_key: key.into(),
        };
        host.get_connection(channel.0)
            .send_content(channel.1, AMQPClass::Basic(Basic::Return(method)), content)
            .text = Some("returned, as no queue is bound".to_owned());
    } else if queues.is_empty() {
        step.record_note(|| format!("drops {}, as no queue is bound", content.describe()));
    }
    rejected_count == 0
}

fn publish(
    host: &mut Host,
    step: &mut Step,
    channel: ChannelKey,
    method: &basic::Publish,
    content: Content,
) -> Result<()> {
    if method.immediate {
        return Err(Exception::not_implemented("immediate=true"));
    }
    if content
        .properties
        .headers()
        .as_ref()
        .is_some_and(|headers| headers.contains_key("CC") || headers.contains_key("BCC"))
    {
        return Err(Exception::Unsupported("the headers `CC` and `BCC`".to_owned()));
    }
    if find_exchange(host, method.exchange.as_str())?.is_internal {
        return Err(Exception::access_refused(format_args!(
            "cannot publish to internal exchange '{}'",
            method.exchange
        )));
    }
    let publication = Publication {
        exchange: method.exchange.to_string(),
        key: method.routing_key.to_string(),
        content,
    };
    if publication.content.properties.expiration().is_some() && publication.get_ttl().is_none() {
        return Err(Exception::precondition_failed("invalid expiration"));
    }
    let routed =
        Routed { queues: host.route(&publication), publication, is_mandatory: method.mandatory };
    match &mut host.get_channel(channel).mode {
        Mode::Plain => _ = enqueue_routed(host, step, channel, routed, step.now + FLUSH_DELAY),
        Mode::Transaction(pending) => pending.push(routed),
        Mode::Confirm { publish_count } => {
            *publish_count += 1;
            let delivery_tag = *publish_count;
            let (reply, text) = match enqueue_routed(host, step, channel, routed, step.now) {
                true => (Basic::Ack(basic::Ack { delivery_tag, multiple: false }), "confirmed"),
                false => (
                    Basic::Nack(basic::Nack { delivery_tag, multiple: true, requeue: true }),
                    "rejected, as the queue is full",
                ),
            };
            host.get_connection(channel.0).send_method(channel.1, AMQPClass::Basic(reply)).text =
                Some(text.to_owned());
        }
    }
    Ok(())
}

/// Applies each outcome that is pending on `channel`.
fn apply_outcomes(host: &mut Host, step: &mut Step, channel: ChannelKey, durable_at: Time) {
    let settled: Vec<_> = host
        .get_channel(channel)
        .deliveries
        .extract_if(.., |_, delivery| delivery.pending_outcome.is_some())
        .collect();
    for (_, delivery) in settled {
        host.settle(
            step,
            delivery.entry,
            delivery.pending_outcome.expect("it is pending"),
            durable_at,
        );
    }
}

/// With `is_multiple`, it applies to all deliveries up to `tag`, where zero is the latest.
fn settle_deliveries(
    host: &mut Host,
    step: &mut Step,
    key: ChannelKey,
    (tag, is_multiple): (u64, bool),
    outcome: Outcome,
) -> Result<()> {
    let channel = host.get_channel(key);
    let is_all = is_multiple && tag == 0;
    if !is_all
        && channel.deliveries.get(&tag).is_none_or(|delivery| delivery.pending_outcome.is_some())
    {
        return Err(Exception::precondition_failed(format_args!("unknown delivery tag {tag}")));
    }
    for (_, delivery) in channel
        .deliveries
        .range_mut(if is_multiple { 0 } else { tag }..=if is_all { u64::MAX } else { tag })
    {
        delivery.pending_outcome.get_or_insert(outcome);
    }
    if !matches!(channel.mode, Mode::Transaction(_)) {
        apply_outcomes(host, step, key, step.now + FLUSH_DELAY);
    }
    Ok(())
}

fn consume(
    host: &mut Host,
    channel: ChannelKey,
    method: &basic::Consume,
) -> Result<basic::ConsumeOk> {
    check_names(&method.arguments, &[])?;
    let (name, id) = (resolve_queue(host, channel, method.queue.as_str())?, host.make_id());
    let tag = if method.consumer_tag.is_empty() {
        format!("amq.ctag-{id}")
    } else {
        method.consumer_tag.to_string()
    };
    if host
        .queues
        .values()
        .flat_map(|queue| &queue.consumers)
        .any(|other| other.channel == channel && other.tag == tag)
    {
        return Err(Exception::not_allowed(format_args!("attempt to reuse consumer tag '{tag}'")));
    }
    let state = host.get_channel(channel);
    let (prefetch_count, has_global_prefetch) =
        (state.consumer_prefetch_count, state.global_prefetch_count > 0);
    let queue = access_queue(host, channel, &name)?;
    if queue.settings.is_quorum && has_global_prefetch {
        return Err(Exception::not_implemented("a quorum queue does not support global qos"));
    }
    if queue.consumers.iter().any(|other| other.is_exclusive || method.exclusive)
        || method.exclusive && queue.settings.has_single_active_consumer
    {
        return Err(Exception::access_refused(format_args!("queue '{name}' in exclusive use")));
    }
    queue.consumers.push_back(Consumer {
        channel,
        tag: tag.clone(),
        id,
        prefetch_count,
        is_auto_ack: method.no_ack,
        is_exclusive: method.exclusive,
    });
    Ok(basic::ConsumeOk { consumer_tag: tag.into() })
}

fn get_message(
    host: &mut Host,
    step: &mut Step,
    channel: ChannelKey,
    method: &basic::Get,
) -> Result<()> {
    let name = resolve_queue(host, channel, method.queue.as_str())?;
    let queue = access_queue(host, channel, &name)?;
    queue.used_at = step.now;
    let Some(entry) = queue.pop_head() else {
        host.get_connection(channel.0)
            .send_method(channel.1, AMQPClass::Basic(Basic::GetEmpty(Default::default())))
            .text = Some("no message".to_owned());
        return Ok(());
    };
    let message_count = queue.ready.len() as u32;
    host.deliver(
        step,
        channel,
        entry,
        (None, method.no_ack),
        |delivery_tag, Entry { publication, delivery_count, .. }| {
            let (exchange, routing_key) =
                (publication.exchange.as_str().into(), publication.key.as_str().into());
            AMQPClass::Basic(Basic::GetOk(basic::GetOk {
                delivery_tag,
                redelivered: *delivery_count > 0,
                exchange,
                routing_key,
                message_count,
            }))
        },
    );
    Ok(())
}

/// Returns the reply, unless there is none or it has been sent.
pub fn execute_basic_method(
    host: &mut Host,
    step: &mut Step,
    channel: ChannelKey,
    method: &Basic,
    content: Content,
) -> Result<Option<AMQPClass>> {
    let choose_outcome = |requeue: bool| if requeue { Outcome::Requeue } else { Outcome::Discard };
    let reply = match method {
        Basic::Publish(method) => publish(host, step, channel, method, content).map(|()| None)?,
        Basic::Get(method) => get_message(host, step, channel, method).map(|()| None)?,
        Basic::Ack(ack) => {
            settle_deliveries(host, step, channel, (ack.delivery_tag, ack.multiple), Outcome::Ack)
                .map(|()| None)?
        }
        Basic::Nack(nack) => settle_deliveries(
            host,
            step,
            channel,
            (nack.delivery_tag, nack.multiple),
            choose_outcome(nack.requeue),
        )
        .map(|()| None)?,
        Basic::Reject(reject) => settle_deliveries(
            host,
            step,
            channel,
            (reject.delivery_tag, false),
            choose_outcome(reject.requeue),
        )
        .map(|()| None)?,
        Basic::Recover(basic::Recover { requeue: false }) => {
            return Err(Exception::not_implemented("requeue=false"));
        }
        Basic::Recover(_) => {
            let unsettled: Vec<_> = host
                .get_channel(channel)
                .deliveries
                .extract_if(.., |_, delivery| delivery.pending_outcome.is_none())
                .collect();
            unsettled.into_iter().for_each(|(_, delivery)| {
                host.settle(step, delivery.entry, Outcome::Requeue, step.now)
            });
            Some(Basic::RecoverOk(Default::default()))
        }
        Basic::Consume(method) => {
            Some(Basic::ConsumeOk(consume(host, channel, method)?)).filter(|_| !method.nowait)
        }
        Basic::Cancel(basic::Cancel { consumer_tag, nowait }) => {
            host.cancel_consumers(step, |consumer| {
                consumer.channel == channel && consumer.tag == consumer_tag.as_str()
            });
            (!nowait)
                .then(|| Basic::CancelOk(basic::CancelOk { consumer_tag: consumer_tag.clone() }))
        }
        Basic::CancelOk(_) => None,
        Basic::Qos(basic::Qos { prefetch_count, global }) => {
            let state = host.get_channel(channel);
            // A limit for each consumer also removes the limit of the channel.
            (state.consumer_prefetch_count, state.global_prefetch_count) = if *global {
                (state.consumer_prefetch_count, *prefetch_count)
            } else {
                (*prefetch_count, 0)
            };
            Some(Basic::QosOk(Default::default()))
        }
        other => return Err(refuse_method(&AMQPClass::Basic(other.clone()))),
    };
    Ok(reply.map(AMQPClass::Basic))
}

pub fn select_confirms(
    host: &mut Host,
    channel: ChannelKey,
    method: &confirm::Select,
) -> Result<Option<AMQPClass>> {
    match &mut host.get_channel(channel).mode {
        Mode::Transaction(_) => {
            return Err(Exception::precondition_failed("cannot switch from tx to confirm mode"));
        }
        mode @ Mode::Plain => *mode = Mode::Confirm { publish_count: 0 },
        Mode::Confirm { .. } => {}
    }
    Ok((!method.nowait)
        .then(|| AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(Default::default()))))
}

pub fn execute_tx_method(
    host: &mut Host,
    step: &mut Step,
    key: ChannelKey,
    method: &tx::AMQPMethod,
) -> Result<Option<AMQPClass>> {
    use tx::AMQPMethod as Method;
    let channel = host.get_channel(key);
    let reply = match (method, &mut channel.mode) {
        (Method::Select(_), Mode::Confirm { .. }) => {
            return Err(Exception::precondition_failed("cannot switch from confirm to tx mode"));
        }
        (Method::Select(_), mode) => {
            if matches!(mode, Mode::Plain) {
                *mode = Mode::Transaction(Vec::new());
            }
            Method::SelectOk(Default::default())
        }
        (Method::Commit(_), Mode::Transaction(pending)) => {
            let mut is_accepted = true;
            for routed in std::mem::take(pending) {
                is_accepted &= enqueue_routed(host, step, key, routed, step.now);
                host.dispatch(step);
            }
            apply_outcomes(host, step, key, step.now);
            if !is_accepted {
                return Err(Exception::precondition_failed("partial tx completion"));
            }
            Method::CommitOk(Default::default())
        }
        (Method::Rollback(_), Mode::Transaction(pending)) => {
            pending.clear();
            channel.deliveries.values_mut().for_each(|delivery| delivery.pending_outcome = None);
            Method::RollbackOk(Default::default())
        }
        _ => return Err(Exception::precondition_failed("channel is not transactional")),
    };
    Ok(Some(AMQPClass::Tx(reply)))
}
