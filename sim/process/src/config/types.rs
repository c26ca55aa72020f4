//! A validated `crashpoint.toml`, as a worker receives it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_models::api::{ApiSettings, RequestSelection};
use crashpoint_models::queue::QueueSettings;
use serde::{Deserialize, Serialize};

pub const POSTGRES_PORT: u16 = 5432;
pub const REDIS_PORT: u16 = 6379;
pub const AMQP_PORT: u16 = 5672;
pub const KAFKA_PORT: u16 = 9092;
pub const HTTP_PORT: u16 = 80;
pub const HTTPS_PORT: u16 = 443;
/// The node that sends the `[[requests]]`.
pub const REQUEST_SENDER: Name = crashpoint_core::name!("client");

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// The absolute path of the file's directory.
    pub directory: PathBuf,
    pub env: BTreeMap<String, String>,
    pub databases: Vec<DatabaseConfig>,
    pub brokers: Vec<BrokerConfig>,
    pub apis: Vec<ApiConfig>,
    /// The programs, and then the clients.
    pub programs: Vec<ProgramConfig>,
    pub requests: Vec<RequestConfig>,
    pub requirements: Vec<Requirement>,
    /// Timeouts of the programs that no service shows.
    pub leases: Vec<Duration>,
}

impl Config {
    /// Returns the names of the services and the programs.
    pub fn list_hosts(&self) -> impl Iterator<Item = Name> {
        let services = self.list_services().map(|(name, _)| name);
        let services = services.chain(self.apis.iter().map(|api| api.name));
        services.chain(self.programs.iter().map(|program| program.name))
    }

    /// Returns the databases and then the brokers, each with its port.
    pub fn list_services(&self) -> impl Iterator<Item = (Name, u16)> {
        let databases = self.databases.iter().map(|database| (database.name, database.get_port()));
        databases.chain(self.brokers.iter().map(|broker| (broker.name, broker.get_port())))
    }

    /// Returns what the invariants read from `host`.
    pub fn list_sources(&self, host: Name) -> impl Iterator<Item = &SourceKind> {
        let sources = self.requirements.iter().flat_map(Requirement::list_sources);
        sources.filter(move |source| source.host == host).map(|source| &source.kind)
    }

    /// Returns the hosts that serve HTTP, each with its port.
    pub fn list_http_hosts(&self) -> impl Iterator<Item = (Name, u16)> {
        let programs =
            self.programs.iter().filter_map(|program| Some((program.name, program.port?)));
        programs.chain(self.apis.iter().map(|api| (api.name, HTTP_PORT)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DatabaseKind {
    Postgres,
    Redis,
}

/// A service that is a real server.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct DatabaseConfig {
    pub name: Name,
    pub kind: DatabaseKind,
    /// The directory of the server's programs.
    pub bin_directory: PathBuf,
    /// The SQL of its `schema`.
    pub schema: Option<String>,
    pub setup: Option<String>,
    pub settings: BTreeMap<String, String>,
}

impl DatabaseConfig {
    pub fn get_port(&self) -> u16 {
        match self.kind {
            DatabaseKind::Postgres => POSTGRES_PORT,
            DatabaseKind::Redis => REDIS_PORT,
        }
    }
}

/// A service that is a model behind a wire protocol.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerConfig {
    pub name: Name,
    pub kind: BrokerKind,
    pub setup: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BrokerKind {
    Kafka(KafkaConfig),
    RabbitMq,
    /// It has the name and the settings of each declared queue.
    Sqs(Vec<(Name, QueueSettings)>),
}

impl BrokerConfig {
    pub fn get_port(&self) -> u16 {
        match self.kind {
            BrokerKind::Kafka(_) => KAFKA_PORT,
            BrokerKind::RabbitMq => AMQP_PORT,
            BrokerKind::Sqs(_) => HTTP_PORT,
        }
    }
}

/// Returns whether SQS accepts `name` for a queue.
pub fn is_queue_name(name: &str) -> bool {
    let stem = name.strip_suffix(".fifo").unwrap_or(name);
    !stem.is_empty()
        && name.len() <= 80
        && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KafkaConfig {
    pub name: Name,
    /// Each declared topic, with its number of partitions.
    pub topics: Vec<(Name, usize)>,
    /// The number of partitions of a topic that a program creates without giving one.
    pub partition_count: usize,
}

/// Returns whether Kafka accepts `name` for a topic.
pub fn is_topic_name(name: &str) -> bool {
    let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..250).contains(&name.len()) && name.bytes().all(is_valid) && name != "." && name != ".."
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiConfig {
    pub name: Name,
    pub hosts: Vec<String>,
    pub settings: ApiSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramConfig {
    pub name: Name,
    /// It is part of the workload, and runs once.
    pub is_client: bool,
    pub command: String,
    pub port: Option<u16>,
    pub replica_count: usize,
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
}

impl ProgramConfig {
    pub fn list_replica_names(&self) -> impl Iterator<Item = Name> {
        (1..=self.replica_count).map(|index| match self.replica_count {
            1 => self.name,
            _ => Name::new(&format!("{}-{index}", self.name)),
        })
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestConfig {
    /// In lower case.
    pub method: String,
    pub host: Name,
    /// The path and the query.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// The time after the start of the workload. `None` is when the previous request has finished.
    pub send_at: Option<Duration>,
    pub retry_count: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub kind: InvariantKind,
    pub name: Option<String>,
    pub deadline: Option<Duration>,
    /// The sets that it compares, in the order of the invariant's parameters.
    pub sets: Vec<RowSet>,
    pub steps: Vec<SagaStep>,
}

impl Requirement {
    pub fn list_sources(&self) -> impl Iterator<Item = &Source> {
        let step_sets =
            self.steps.iter().flat_map(|step| [&step.done].into_iter().chain(&step.undone));
        self.sets.iter().chain(step_sets).flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum InvariantKind {
    NoLostIntents,
    NoGhostEvents,
    NoDuplicateEffects,
    LossAllowed,
    MakesProgress,
    AckedMeansDone,
    StoresAgree,
    InOrder,
    NoStaleOverwrite,
    Conserved,
    AllOrNothing,
    BalancedCompensations,
    ReverseCompensation,
    NoRows,
}

/// The union of one or more sources.
pub type RowSet = Vec<Source>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub host: Name,
    pub kind: SourceKind,
    /// What a report calls one row.
    pub noun: Option<Name>,
    /// What a report calls the set, if it is a part of `all-or-nothing`.
    pub name: Option<Name>,
    pub selects_removed: bool,
    pub has_duplicates: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceKind {
    Query(String),
    Requests(RequestSelection),
    Command {
        query: RedisQuery,
        fields: Vec<String>,
    },
    /// The messages that a queue has accepted or, with `is_acknowledged`, that were acknowledged in it.
    Queue {
        queue: Name,
        is_acknowledged: bool,
        fields: Vec<String>,
    },
    Topic {
        topic: Name,
        selection: TopicSelection,
        fields: Vec<String>,
    },
}

/// A command that reads Redis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedisQuery {
    /// The number of the logical database.
    pub database: u16,
    pub arguments: Vec<String>,
}

/// The field that is a record's key, and the prefix of one that is a header.
pub const KEY_FIELD: &str = "key";
pub const HEADER_PREFIX: &str = "header:";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TopicSelection {
    Published,
    /// The records that the commits of this group have covered.
    Committed(Name),
    /// The current offsets of this group.
    Offsets(Name),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SagaStep {
    pub name: Name,
    pub done: RowSet,
    pub undone: Option<RowSet>,
    pub fee: Option<String>,
    pub has_tombstones: bool,
    pub is_optional: bool,
    pub is_repeatable: bool,
}
