//! Parses a command, and names the call that it makes.

use crashpoint_core::model::{MaskedDigest, Message};
use crashpoint_core::{Digest, Name, name};
use redis_protocol::resp2;
use redis_protocol::resp2::types::OwnedFrame;

use crate::payload::{decode_text, name_key, shorten_text};

/// A client sends these for itself, or they change only its connection.
const INCIDENTAL_COMMANDS: &str = "
    acl auth client cluster command config discard echo function hello info monitor multi ping psubscribe
    punsubscribe quit readonly reset role script select ssubscribe subscribe sunsubscribe time unsubscribe
    unwatch watch";
/// These can wait for data, and are points only if they get some.
const RECEIVING_COMMANDS: &str =
    "blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin xread xreadgroup";
/// The server confirms these once for each channel, in the same way as it delivers a message.
pub const SUBSCRIPTION_COMMANDS: &str =
    "psubscribe punsubscribe ssubscribe subscribe sunsubscribe unsubscribe";

/// Why a command cannot be relayed. The text follows "sent `HOST` ".
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("bytes that are not a Redis command. Connect without TLS")]
    Malformed,
    #[error("CLIENT REPLY, which the proxy does not support. Leave replies on")]
    RepliesDisabled,
}

#[derive(Clone)]
pub struct Command {
    pub bytes: Vec<u8>,
    /// In lower case.
    pub name: String,
    arguments: Vec<Vec<u8>>,
}

pub fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|entry| entry == name)
}

/// Returns the bytes of a command that has `words`.
pub fn encode_command(words: &[impl AsRef<str>]) -> Vec<u8> {
    let words =
        words.iter().map(|word| format!("${}\r\n{}\r\n", word.as_ref().len(), word.as_ref()));
    format!("*{}\r\n{}", words.len(), words.collect::<String>()).into_bytes()
}

type Words = Vec<Vec<u8>>;

/// Returns the words of the first command of `input` and its size, once all of it has arrived.
fn parse_words(input: &[u8]) -> Result<Option<(Words, usize)>, CommandError> {
    match input.first() {
        Some(b'*') => {
            let Some((frame, size)) =
                resp2::decode::decode(input).map_err(|_| CommandError::Malformed)?
            else {
                return Ok(None);
            };
            let items = if let OwnedFrame::Array(items) = frame { items } else { Vec::new() };
            let words = items.into_iter().map(|item| {
                if let OwnedFrame::BulkString(word) = item {
                    Ok(word)
                } else {
                    Err(CommandError::Malformed)
                }
            });
            Ok(Some((words.collect::<Result<_, _>>()?, size)))
        }
        Some(first) if !first.is_ascii_alphabetic() && !first.is_ascii_whitespace() => {
            Err(CommandError::Malformed)
        }
        // An inline command is one line.
        _ => Ok(input.iter().position(|byte| *byte == b'\n').map(|end| {
            let words = input[..end].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            (words.map(<[u8]>::to_vec).collect(), end + 1)
        })),
    }
}

impl Command {
    /// Returns the first command of `input`, once all of it has arrived.
    pub fn parse(input: &[u8]) -> Result<Option<Self>, CommandError> {
        let Some((words, size)) = parse_words(input)? else { return Ok(None) };
        let mut words = words.into_iter();
        let name = String::from_utf8_lossy(&words.next().unwrap_or_default()).to_lowercase();
        let command = Self { bytes: input[..size].to_vec(), name, arguments: words.collect() };
        if command.name == "client"
            && command.has_argument(0, "reply")
            && !command.has_argument(1, "on")
        {
            return Err(CommandError::RepliesDisabled);
        }
        Ok(Some(command))
    }

    pub fn has_argument(&self, index: usize, expected: &str) -> bool {
        self.arguments
            .get(index)
            .is_some_and(|argument| argument.eq_ignore_ascii_case(expected.as_bytes()))
    }

    /// Returns whether exactly one frame responds to it. The server ignores an empty command.
    pub fn has_reply(&self) -> bool {
        !self.name.is_empty() && !is_listed(SUBSCRIPTION_COMMANDS, &self.name)
    }

    pub fn is_receive(&self) -> bool {
        is_listed(RECEIVING_COMMANDS, &self.name)
    }

    pub fn is_incidental(&self) -> bool {
        self.name.is_empty() || is_listed(INCIDENTAL_COMMANDS, &self.name)
    }

    /// A script has one name whether it is sent as text or by its hash.
    pub fn get_operation(&self) -> Name {
        match self.name.as_str() {
            "evalsha" | "eval_ro" | "evalsha_ro" => name!("eval"),
            name => {
                Name::new(&name.replace(|character: char| !character.is_ascii_alphanumeric(), "-"))
            }
        }
    }

    /// Returns the text, the hash or the name of the script that it calls.
    pub fn get_script(&self) -> Option<&Vec<u8>> {
        self.arguments
            .first()
            .filter(|_| self.name.starts_with("eval") || self.name.starts_with("fcall"))
    }

    /// Returns the name of its first key, if it has one.
    pub fn get_object(&self) -> Option<Name> {
        let index = match self.name.as_str() {
            "eval" | "evalsha" | "eval_ro" | "evalsha_ro" | "fcall" | "fcall_ro" | "blmpop"
            | "bzmpop" => Some(2).filter(|_| !self.has_argument(1, "0")),
            "xread" | "xreadgroup" => (0..self.arguments.len())
                .find(|index| self.has_argument(*index, "streams"))
                .map(|index| index + 1),
            "xgroup" | "xinfo" | "object" | "lmpop" | "zmpop" | "bitop" => Some(1),
            "scan" | "wait" | "flushdb" | "flushall" => None,
            _ => Some(0).filter(|_| !self.is_incidental()),
        };
        self.arguments.get(index?).map(|key| name_key(key))
    }

    /// Returns the text of its words, each of which is shortened.
    pub fn format_words(&self) -> String {
        let arguments = self
            .arguments
            .iter()
            .map(|argument| format!(" {}", shorten_text(&decode_text(argument))));
        self.name.to_uppercase() + &arguments.collect::<String>()
    }
}

/// A command, as a call.
pub struct Request {
    pub command: Command,
    /// For an `EXEC`, the commands that were queued.
    pub queued: Vec<Command>,
}

impl Message for Request {
    fn digest(&self, digest: &mut Digest) {
        *digest = digest.mix_bytes(&self.command.bytes);
    }

    fn mask(&self) -> Option<MaskedDigest> {
        let commands = self.queued.iter().chain([&self.command]);
        Some(MaskedDigest::of(commands.flat_map(|command| {
            let arguments = command.arguments.iter().map(|word| decode_text(word).into_owned());
            [command.name.clone()].into_iter().chain(arguments)
        })))
    }

    fn describe(&self) -> String {
        match &self.queued[..] {
            [] => self.command.format_words(),
            queued => format!(
                "MULTI; {}; EXEC",
                queued.iter().map(Command::format_words).collect::<Vec<_>>().join("; ")
            ),
        }
    }

    fn size(&self) -> usize {
        self.command.bytes.len()
    }
}
