//! Compares the model with RabbitMQ on generated scripts. `answers.txt` has what the real server sent.

use std::collections::BTreeSet;
use std::{env, fs};

use amq_protocol::protocol::basic::AMQPMethod as Basic;
use amq_protocol::protocol::{AMQPClass, channel, confirm, queue};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::client::{Address, Client, LiveServer, ModelServer, Server, is_close};
use super::script::{CHANNELS, QUEUE_COUNT, generate_script, name_queue};
use crate::amqp::protocol::{Command, name_method};

const RECORDED_COUNT: u64 = 40;
/// No script uses this channel.
const OBSERVER: Address = (0, 3);

fn format_table(table: &FieldTable) -> String {
    fn format_value(value: &AMQPValue) -> String {
        match value {
            AMQPValue::FieldTable(table) => format_table(table),
            AMQPValue::FieldArray(items) => format!(
                "[{}]",
                items.as_slice().iter().map(format_value).collect::<Vec<_>>().join(",")
            ),
            AMQPValue::LongString(text) => text.to_string(),
            AMQPValue::Timestamp(_) => "time".to_owned(),
            other => format!("{other:?}"),
        }
    }
    format!(
        "{{{}}}",
        table
            .inner()
            .iter()
            .map(|(key, value)| format!("{key}={}", format_value(value)))
            .collect::<Vec<_>>()
            .join(",")
    )
}

/// Returns all that it holds, except for the wording of an error.
fn format_command(Command { method, content, .. }: &Command) -> String {
    let fields = match method {
        AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
            format!("{} {}.{}", close.reply_code, close.class_id, close.method_id)
        }
        _ => format!("{method:?}")
            .split(": ")
            .skip(1)
            .map(|field| {
                field
                    .split([',', ' '])
                    .next()
                    .unwrap()
                    .replace("ShortString", "")
                    .replace(['(', ')'], "")
            })
            .collect::<Vec<_>>()
            .join(" "),
    };
    let content = content.iter().map(|content| {
        let properties = &content.properties;
        let headers = properties.headers().as_ref().map(format_table).unwrap_or_default();
        format!(
            " {} {headers}{}",
            content.describe(),
            if properties.expiration().is_some() { " expires" } else { "" }
        )
    });
    format!("{} {fields}{}", name_method(method), content.collect::<String>()).trim_end().to_owned()
}

/// Waits until the channel has processed all that was sent to it. Returns the method that closed it, if one did.
fn synchronize_channel(client: &mut Client<impl Server>, address: Address) -> Option<Command> {
    client.send(
        address,
        AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active: true })),
    );
    Some(client.take_reply(address, |method| {
        matches!(method, AMQPClass::Channel(channel::AMQPMethod::FlowOk(_)))
    }))
    .filter(|reply| is_close(&reply.method))
}

fn inspect_queue(client: &mut Client<impl Server>, seed: u64, index: usize) -> String {
    let declare =
        queue::Declare { queue: name_queue(seed, index), passive: true, ..Default::default() };
    match client.call(OBSERVER, AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).method {
        AMQPClass::Queue(queue::AMQPMethod::DeclareOk(counts)) => {
            format!("{}/{}", counts.message_count, counts.consumer_count)
        }
        _ => "-".to_owned(),
    }
}

/// Returns one line for each step: the counts of each queue, and what each channel has received.
fn run_script(server: impl Server, seed: u64) -> Vec<String> {
    let (mut client, mut confirming) = (Client::new(server), BTreeSet::new());
    (0..2).for_each(|index| client.connect(index, 0));
    let run_step = |(index, command): (usize, Command)| {
        let address = (index, command.channel);
        client.server.write(index, &command.encode());
        let mut reply = match &command.method {
            AMQPClass::Channel(channel::AMQPMethod::Close(_)) => {
                let reply =
                    client.take_reply(address, |method| matches!(method, AMQPClass::Channel(_)));
                client.open_channel(address);
                Some(reply)
            }
            AMQPClass::Basic(Basic::Publish(_)) if confirming.contains(&address) => {
                Some(client.take_reply(address, |method| {
                    matches!(method, AMQPClass::Basic(Basic::Ack(_) | Basic::Nack(_)))
                }))
            }
            AMQPClass::Confirm(_) | AMQPClass::Tx(_) => {
                Some(client.take_reply(address, |method| {
                    matches!(method, AMQPClass::Confirm(_) | AMQPClass::Tx(_))
                }))
            }
            _ => synchronize_channel(&mut client, address),
        };
        match reply.as_ref().map(|reply| &reply.method) {
            Some(AMQPClass::Channel(_)) => _ = confirming.remove(&address),
            Some(AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(_))) => {
                _ = confirming.insert(address)
            }
            _ => {}
        }
        // A message can pass through several of the server's processes, so this repeats until nothing changes.
        let mut states = Vec::new();
        while !matches!(&states[..], [.., first, second, third] if first == second && second == third)
        {
            let counts: Vec<_> =
                (0..QUEUE_COUNT).map(|index| inspect_queue(&mut client, seed, index)).collect();
            CHANNELS.iter().for_each(|(address, _)| {
                assert_eq!(synchronize_channel(&mut client, *address), None)
            });
            states.push((counts, client.received.len()));
        }
        let mut received: Vec<_> =
            client.received.drain(..).chain(reply.take().map(|reply| (index, reply))).collect();
        received.sort_by_key(|(index, command)| {
            (*index, command.channel, name_method(&command.method))
        });
        let mut texts: Vec<_> = received
            .iter()
            .map(|(index, command)| {
                format!("; {index}.{} {}", command.channel, format_command(command))
            })
            .collect();
        texts
            .chunk_by_mut(|first, second| {
                first.contains("basic.cancel ") && second.contains("basic.cancel ")
            })
            .for_each(<[_]>::sort);
        format!("{}{}", states.pop().unwrap().0.join(" "), texts.concat())
    };
    generate_script(seed).into_iter().map(run_step).collect()
}

/// Returns the script up to the first step at which the model does not give `expected`, if there is one.
fn find_difference(seed: u64, expected: &[impl AsRef<str>]) -> Option<String> {
    let actual = run_script(ModelServer::default(), seed);
    assert_eq!(actual.len(), expected.len());
    let index =
        actual.iter().zip(expected).position(|(actual, expected)| actual != expected.as_ref())?;
    let script = generate_script(seed);
    let steps = script.iter().zip(&actual).take(index + 1).map(|((index, command), answer)| {
        let arguments =
            if let AMQPClass::Queue(queue::AMQPMethod::Declare(declare)) = &command.method {
                format_table(&declare.arguments)
            } else {
                String::new()
            };
        format!(
            "{index}.{} {} {arguments}\n    model:  {answer}\n",
            command.channel,
            format_command(command)
        )
    });
    Some(format!(
        "seed {seed}:\n{}    server: {}\n",
        steps.collect::<String>(),
        expected[index].as_ref()
    ))
}

#[test]
fn model_gives_the_recorded_answers() {
    let scripts: Vec<Vec<_>> =
        include_str!("answers.txt").split("\n\n").map(|script| script.lines().collect()).collect();
    assert_eq!(scripts.len() as u64, RECORDED_COUNT);
    for (seed, answers) in (0..).zip(scripts) {
        find_difference(seed, &answers).inspect(|difference| panic!("{difference}"));
    }
}

/// `SCRIPT_COUNT` sets the number of scripts. With `UPDATE_ANSWERS`, it writes `answers.txt`.
#[test]
#[ignore = "needs RabbitMQ, which .ci/rabbitmq starts"]
fn model_gives_the_answers_of_a_live_server() {
    let port = env::var("RABBITMQ_PORT").expect("RABBITMQ_PORT is set").parse().unwrap();
    let count = env::var("SCRIPT_COUNT").map_or(RECORDED_COUNT, |count| count.parse().unwrap());
    let scripts: Vec<_> = (0..count)
        .map(|seed| run_script(LiveServer { port, streams: [None, None] }, seed))
        .collect();
    if env::var_os("UPDATE_ANSWERS").is_some() {
        let texts: Vec<_> = scripts[..RECORDED_COUNT as usize]
            .iter()
            .map(|answers| answers.join("\n") + "\n")
            .collect();
        fs::write(
            concat!(env!("CARGO_MANIFEST_DIR"), "/src/amqp/tests/answers.txt"),
            texts.join("\n"),
        )
        .unwrap();
    }
    let differences: Vec<_> =
        (0..).zip(&scripts).filter_map(|(seed, answers)| find_difference(seed, answers)).collect();
    assert!(
        differences.is_empty(),
        "{} of {count} scripts differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
}
