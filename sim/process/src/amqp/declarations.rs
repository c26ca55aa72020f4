//! The methods of the classes `exchange` and `queue`.

use amq_protocol::protocol::{AMQPClass, exchange, queue};
use crashpoint_core::model::Step;

use super::arguments::{QueueSettings, check_names, convert_text, read_argument};
use super::exception::{Exception, Result};
use super::host::Host;
use super::protocol::name_method;
use super::queue::{ChannelKey, Queue};
use super::routing::{Binding, Destination, Exchange, ExchangeKind};

const RESERVED_PREFIX: &str = "amq.";

pub fn refuse_method(method: &AMQPClass) -> Exception {
    Exception::Unsupported(format!("the method `{}`", name_method(method)))
}

fn check_reserved(name: &str) -> Result<()> {
    match name.is_empty() || name.starts_with(RESERVED_PREFIX) {
        true => Err(Exception::access_refused(format_args!("the name '{name}' is reserved"))),
        false => Ok(()),
    }
}

fn check_equivalent(is_equivalent: bool, name: &str) -> Result<()> {
    is_equivalent.then_some(()).ok_or_else(|| {
        Exception::precondition_failed(format_args!("inequivalent arg for '{name}'"))
    })
}

/// Returns `name`, or the queue that an empty one stands for.
pub fn resolve_queue(host: &mut Host, channel: ChannelKey, name: &str) -> Result<String> {
    if name.starts_with("amq.rabbitmq.reply-to") {
        return Err(Exception::Unsupported("direct reply-to".to_owned()));
    }
    let name = if name.is_empty() { &host.get_channel(channel).last_declared_queue } else { name };
    Some(name.to_owned())
        .filter(|name| !name.is_empty())
        .ok_or_else(|| Exception::not_found("queue", ""))
}

/// Returns the queue `name`, if `channel` may use it.
pub fn access_queue<'a>(
    host: &'a mut Host,
    channel: ChannelKey,
    name: &str,
) -> Result<&'a mut Queue> {
    let queue = host.queues.get_mut(name).ok_or_else(|| Exception::not_found("queue", name))?;
    if queue.owner.is_some_and(|owner| owner != channel.0) {
        Err(Exception::locked(name))
    } else {
        Ok(queue)
    }
}

pub fn find_exchange<'a>(host: &'a Host, name: &str) -> Result<&'a Exchange> {
    host.router.exchanges.get(name).ok_or_else(|| Exception::not_found("exchange", name))
}

fn declare_exchange(host: &mut Host, method: &exchange::Declare) -> Result<()> {
    let name = method.exchange.as_str();
    if name.is_empty() || !method.passive && !host.router.exchanges.contains_key(name) {
        check_reserved(name)?;
    }
    if method.passive {
        return find_exchange(host, name).map(drop);
    }
    let kind = match method.kind.as_str() {
        "direct" => ExchangeKind::Direct,
        "fanout" => ExchangeKind::Fanout,
        "topic" => ExchangeKind::Topic,
        "headers" => ExchangeKind::Headers,
        other => return Err(Exception::Unsupported(format!("the exchange type `{other}`"))),
    };
    check_names(&method.arguments, &[])?;
    let alternate = read_argument(&method.arguments, "alternate-exchange", convert_text)?;
    let exchange = Exchange {
        kind,
        is_durable: method.durable,
        is_auto_delete: method.auto_delete,
        is_internal: method.internal,
        alternate,
    };
    check_equivalent(
        *host.router.exchanges.entry(name.to_owned()).or_insert(exchange.clone()) == exchange,
        name,
    )
}

/// Adds `binding` or, if not `is_added`, removes it.
fn change_binding(
    host: &mut Host,
    channel: ChannelKey,
    binding: Binding,
    is_added: bool,
) -> Result<()> {
    if binding.source.is_empty() || binding.destination == Destination::Exchange(String::new()) {
        check_reserved("")?;
    }
    if is_added {
        find_exchange(host, &binding.source)?;
        match &binding.destination {
            Destination::Queue(name) => _ = access_queue(host, channel, name)?,
            Destination::Exchange(name) => _ = find_exchange(host, name)?,
        }
        host.router.bindings.retain(|other| *other != binding);
        host.router.bindings.push(binding);
    } else {
        if let Destination::Queue(name) = &binding.destination
            && host.router.bindings.contains(&binding)
        {
            access_queue(host, channel, name)?;
        }
        host.router.remove_bindings(&|other| *other == binding);
    }
    Ok(())
}

/// Returns the reply, unless the client does not wait for one.
pub fn execute_exchange_method(
    host: &mut Host,
    channel: ChannelKey,
    method: &exchange::AMQPMethod,
) -> Result<Option<AMQPClass>> {
    use exchange::AMQPMethod as Method;
    let (reply, nowait) = match method {
        Method::Declare(method) => {
            declare_exchange(host, method)?;
            (Method::DeclareOk(Default::default()), method.nowait)
        }
        Method::Delete(exchange::Delete { exchange, if_unused, nowait }) => {
            check_reserved(exchange.as_str())?;
            if *if_unused && host.router.has_bindings(exchange.as_str()) {
                return Err(Exception::precondition_failed(format_args!(
                    "exchange '{exchange}' in use"
                )));
            }
            host.router.delete_exchange(exchange.as_str());
            (Method::DeleteOk(Default::default()), *nowait)
        }
        Method::Bind(exchange::Bind { destination, source, routing_key, nowait, arguments })
        | Method::Unbind(exchange::Unbind {
            destination,
            source,
            routing_key,
            nowait,
            arguments,
        }) => {
            let is_added = matches!(method, Method::Bind(_));
            let binding = Binding {
                source: source.to_string(),
                destination: Destination::Exchange(destination.to_string()),
                key: routing_key.to_string(),
                arguments: arguments.clone(),
            };
            change_binding(host, channel, binding, is_added)?;
            (
                if is_added {
                    Method::BindOk(Default::default())
                } else {
                    Method::UnbindOk(Default::default())
                },
                *nowait,
            )
        }
        other => return Err(refuse_method(&AMQPClass::Exchange(other.clone()))),
    };
    Ok((!nowait).then_some(AMQPClass::Exchange(reply)))
}

fn declare_queue(
    host: &mut Host,
    step: &Step,
    channel: ChannelKey,
    method: &queue::Declare,
) -> Result<queue::DeclareOk> {
    let id = host.make_id();
    let name = match (method.queue.as_str(), method.passive) {
        ("", false) => format!("amq.gen-{id}"),
        (name, _) => resolve_queue(host, channel, name)?,
    };
    if !method.passive {
        let (settings, owner) =
            (QueueSettings::parse(&method.arguments)?, method.exclusive.then_some(channel.0));
        let (is_durable, is_auto_delete) =
            (method.durable && !method.exclusive, method.auto_delete);
        if !method.queue.is_empty() {
            check_reserved(&name)?;
        }
        if settings.is_quorum && (!is_durable || is_auto_delete) {
            return Err(Exception::precondition_failed(
                "a quorum queue must be durable, and neither exclusive nor auto-delete",
            ));
        }
        let new_queue = Queue {
            id,
            is_durable,
            is_auto_delete,
            owner,
            settings: settings.clone(),
            ready: Default::default(),
            consumers: Default::default(),
            used_at: step.now,
        };
        let queue = host.queues.entry(name.clone()).or_insert(new_queue);
        if queue.owner != owner {
            return Err(Exception::locked(&name));
        }
        check_equivalent(
            (queue.is_durable, queue.is_auto_delete, &queue.settings)
                == (is_durable, is_auto_delete, &settings),
            &name,
        )?;
    }
    let queue = access_queue(host, channel, &name)?;
    queue.used_at = step.now;
    let reply = queue::DeclareOk {
        queue: name.as_str().into(),
        message_count: queue.ready.len() as u32,
        consumer_count: queue.consumers.len() as u32,
    };
    host.get_channel(channel).last_declared_queue = name;
    Ok(reply)
}

/// Returns the reply, unless the client does not wait for one.
pub fn execute_queue_method(
    host: &mut Host,
    step: &mut Step,
    channel: ChannelKey,
    method: &queue::AMQPMethod,
) -> Result<Option<AMQPClass>> {
    use queue::AMQPMethod as Method;
    let (reply, nowait) = match method {
        Method::Declare(method) => {
            (Method::DeclareOk(declare_queue(host, step, channel, method)?), method.nowait)
        }
        Method::Bind(queue::Bind { queue, exchange, routing_key, arguments, .. })
        | Method::Unbind(queue::Unbind { queue, exchange, routing_key, arguments }) => {
            let name = resolve_queue(host, channel, queue.as_str())?;
            let key = if queue.is_empty() && routing_key.is_empty() {
                name.clone()
            } else {
                routing_key.to_string()
            };
            let binding = Binding {
                source: exchange.to_string(),
                destination: Destination::Queue(name),
                key,
                arguments: arguments.clone(),
            };
            change_binding(host, channel, binding, matches!(method, Method::Bind(_)))?;
            match method {
                Method::Bind(bind) => (Method::BindOk(Default::default()), bind.nowait),
                _ => (Method::UnbindOk(Default::default()), false),
            }
        }
        Method::Purge(method) => {
            let name = resolve_queue(host, channel, method.queue.as_str())?;
            access_queue(host, channel, &name)?;
            (
                Method::PurgeOk(queue::PurgeOk { message_count: host.purge_queue(step, &name) }),
                method.nowait,
            )
        }
        Method::Delete(method) => {
            let name = resolve_queue(host, channel, method.queue.as_str())?;
            if host.queues.contains_key(&name) {
                let queue = access_queue(host, channel, &name)?;
                if method.if_unused && !queue.consumers.is_empty()
                    || method.if_empty && !queue.ready.is_empty()
                {
                    return Err(Exception::precondition_failed(format_args!(
                        "queue '{name}' in use or not empty"
                    )));
                }
            }
            (
                Method::DeleteOk(queue::DeleteOk { message_count: host.delete_queue(step, &name) }),
                method.nowait,
            )
        }
        other => return Err(refuse_method(&AMQPClass::Queue(other.clone()))),
    };
    Ok((!nowait).then_some(AMQPClass::Queue(reply)))
}
