//! Parses a whole file: its programs, its workload and its assumptions.

use std::path::Path;

use crashpoint_core::faults::FaultKind;
use crashpoint_core::{Mistake, Name};
use crashpoint_engine::RunSettings;
use crashpoint_models::api::split_method;
use http::{HeaderName, HeaderValue, Uri};

use super::item::{Item, Result, parse_document};
use super::requirements::parse_requirement;
use super::services::add_service;
use super::types::{Config, HTTP_PORT, ProgramConfig, REQUEST_SENDER, RequestConfig};

/// Each replica is a network namespace with a listener for every other host.
const MAX_REPLICAS: u16 = 16;
const MAX_HOSTS: usize = 64;
/// The limit of a PostgreSQL identifier and of a DNS label, less a replica's suffix.
const MAX_NAME_BYTES: usize = 60;

/// The `[assume]` table.
#[derive(Default)]
pub struct Assumptions {
    pub settings: RunSettings,
    pub excluded_kinds: Vec<FaultKind>,
}

/// Parses `text`, the contents of a file in the absolute path `directory`.
pub fn parse_config(text: &str, directory: &Path) -> Result<(Config, Assumptions)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let document = parse_document(&text)?;
    let root = Item::from_document(&text, &document);
    root.check_keys(&["env", "services", "programs", "clients", "requests", "require", "assume"])?;
    let mut config =
        Config { directory: directory.to_owned(), env: root.read_map("env")?, ..Config::default() };
    let mut names = Vec::from_iter(root.find("requests").map(|_| REQUEST_SENDER));
    for section in ["services", "programs", "clients"] {
        for table in root.read_optional(section, Item::read_entries)?.unwrap_or_default() {
            if !table.is_table() {
                return Err(table.make_error(format_args!(
                    "`{}` must be in a table with a name, such as [{section}.NAME]",
                    table.key
                )));
            }
            let name = Name::new(table.key);
            reserve_name(&mut names, table, name)?;
            if section == "services" {
                add_service(&mut config, name, table)?;
                continue;
            }
            let program = parse_program(name, table, section == "clients", directory)?;
            for replica in program.list_replica_names().filter(|replica| *replica != name) {
                reserve_name(&mut names, table, replica)?;
            }
            config.programs.push(program);
        }
    }
    config.requests = root.read_list("requests", |table| parse_request(&config, table))?;
    config.requirements = root.read_list("require", |table| parse_requirement(&config, table))?;
    let assumptions = root.read_optional("assume", parse_assumptions)?.unwrap_or_default();
    let read_leases = |table: Item<'_>| table.read_list("leases", Item::read_duration);
    config.leases = root.read_optional("assume", read_leases)?.unwrap_or_default();
    if config.programs.is_empty() {
        return Err(
            root.make_error("there is no program. Add a table such as [programs.api], with `run`")
        );
    }
    Ok((config, assumptions))
}

fn reserve_name(names: &mut Vec<Name>, table: Item<'_>, name: Name) -> Result<()> {
    let text = name.as_str();
    let is_valid = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let problem = if !is_valid || table.key.len() > MAX_NAME_BYTES || text == "localhost" {
        format!(
            "`{text}` cannot be a host's name. Use up to {MAX_NAME_BYTES} letters, digits, `-` and `_`, with a letter first"
        )
    } else if names.iter().any(|other| other.as_str().eq_ignore_ascii_case(text)) {
        format!(
            "`{text}` is also the name of another host, of a replica, or of the sender of [[requests]]. Rename it"
        )
    } else if names.len() >= MAX_HOSTS {
        format!("a file can have at most {MAX_HOSTS} hosts and replicas")
    } else {
        names.push(name);
        return Ok(());
    };
    Err(table.make_error(problem))
}

fn parse_program(
    name: Name,
    table: Item<'_>,
    is_client: bool,
    directory: &Path,
) -> Result<ProgramConfig> {
    let keys = ["run", "env", "directory", "port", "replicas"];
    table.check_keys(if is_client { &keys[..3] } else { &keys })?;
    let working_directory = table.read_optional("directory", |item| {
        let path = directory.join(item.read_text()?);
        path.canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| {
            item.make_error(format_args!(
                "there is no directory {}. Paths are relative to this file",
                path.display()
            ))
        })
    })?;
    let replica_count =
        table.read_optional("replicas", |item| item.read_integer(1..=MAX_REPLICAS))?;
    Ok(ProgramConfig {
        name,
        is_client,
        command: table.require("run", "\"python relay.py\"")?.read_string()?,
        port: table.read_optional("port", |item| item.read_integer(1..=u16::MAX))?,
        replica_count: replica_count.unwrap_or(1).into(),
        env: table.read_map("env")?,
        directory: working_directory.unwrap_or_else(|| directory.to_owned()),
    })
}

fn parse_request(config: &Config, table: Item<'_>) -> Result<RequestConfig> {
    const EXAMPLE: &str = "POST http://api:8000/orders";
    table.check_keys(&["send", "json", "body", "headers", "at", "retries"])?;
    let item = table.require("send", &format!("\"{EXAMPLE}\""))?;
    let (method, url) =
        split_method(item.read_text()?, EXAMPLE).map_err(|mistake| item.make_error(mistake))?;
    let url = url.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"));
    let url = url.ok_or_else(|| {
        item.make_type_error(&format!("a method and an http URL, such as \"{EXAMPLE}\""))
    })?;
    let host_name = url.host().unwrap_or_default();
    let found =
        config.list_http_hosts().find(|(name, _)| name.as_str().eq_ignore_ascii_case(host_name));
    let (host, port) = found.ok_or_else(|| {
        let names = config.list_http_hosts().map(|(name, _)| name);
        item.make_error(Mistake::unknown(
            "program with a `port`, or http service, named",
            host_name,
            names,
        ))
    })?;
    if url.port_u16().unwrap_or(HTTP_PORT) != port {
        return Err(
            item.make_error(format_args!("`{host}` is on port {port}. Use http://{host}:{port}"))
        );
    }
    let mut headers: Vec<_> = table.read_map("headers")?.into_iter().collect();
    if let Some((name, _)) = headers.iter().find(|(name, value)| {
        name.parse::<HeaderName>().is_err() || value.parse::<HeaderValue>().is_err()
    }) {
        return Err(table.find("headers").unwrap_or(table).make_error(format_args!(
            "the header {name:?} has a character that HTTP does not allow"
        )));
    }
    let mut add_default_header = |name: &str, value: &str| {
        if !headers.iter().any(|header| header.0.eq_ignore_ascii_case(name)) {
            headers.insert(0, (name.to_owned(), value.to_owned()));
        }
    };
    let body = match (table.find("json"), table.find("body")) {
        (Some(_), Some(body)) => {
            return Err(body.make_error("a request has `json` or `body`, not both"));
        }
        (Some(json), None) => {
            add_default_header("Content-Type", "application/json");
            json.read_json()?.to_string()
        }
        (None, body) => body.map(Item::read_string).transpose()?.unwrap_or_default(),
    };
    add_default_header("Host", url.authority().map_or(host_name, |authority| authority.as_str()));
    Ok(RequestConfig {
        method,
        host,
        target: url
            .query()
            .map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path())),
        headers,
        body,
        send_at: table.read_optional("at", Item::read_duration)?,
        retry_count: table
            .read_optional("retries", |item| item.read_integer(0..=1_000))?
            .unwrap_or(0)
            .into(),
    })
}

fn parse_assumptions(table: Item<'_>) -> Result<Assumptions> {
    table.check_keys(&["leases", "longest_stall", "max_clock_skew", "no"])?;
    let defaults = RunSettings::default();
    let read_duration =
        |key, default| Ok(table.read_optional(key, Item::read_duration)?.unwrap_or(default));
    Ok(Assumptions {
        settings: RunSettings {
            longest_stall: read_duration("longest_stall", defaults.longest_stall)?,
            max_clock_skew: read_duration("max_clock_skew", defaults.max_clock_skew)?,
            ..defaults
        },
        excluded_kinds: table.read_list("no", |item| {
            item.read_text()?.parse().map_err(|mistake| item.make_error(mistake))
        })?,
    })
}
