//! Parses the `[services]` of a file.

use std::path::Path;

use crashpoint_core::{Mistake, Name};
use crashpoint_models::api::{ApiResponse, ApiSettings, Route};

use super::brokers::{parse_kafka, parse_rabbitmq, parse_sqs};
use super::item::{Item, Result};
use super::types::{ApiConfig, Config, DatabaseConfig, DatabaseKind};
use crate::installation::{
    INSTALL_ADVICE, REDIS_ADVICE, find_installation, find_redis, is_installation,
};

const TYPES: [&str; 6] = ["postgres", "redis", "kafka", "rabbitmq", "sqs", "http"];

pub fn add_service(config: &mut Config, name: Name, table: Item<'_>) -> Result<()> {
    let type_item = table.require("type", "\"postgres\"")?;
    match type_item.read_text()? {
        "postgres" => config.databases.push(parse_database(name, table, &config.directory)?),
        "redis" => config.databases.push(parse_redis(name, table, &config.directory)?),
        "kafka" => config.brokers.push(parse_kafka(name, table)?),
        "rabbitmq" => config.brokers.push(parse_rabbitmq(name, table)?),
        "sqs" => config.brokers.push(parse_sqs(name, table)?),
        "http" => config.apis.push(parse_api(name, table, config)?),
        other => return Err(type_item.make_error(Mistake::unknown("service type", other, TYPES))),
    }
    Ok(())
}

fn parse_redis(name: Name, table: Item<'_>, directory: &Path) -> Result<DatabaseConfig> {
    table.check_keys(&["type", "setup", "config", "bin"])?;
    let (setup, mut settings) =
        (table.read_optional("setup", Item::read_string)?, table.read_map("config")?);
    for value in settings.values_mut().filter(|value| ["true", "false"].contains(&value.as_str())) {
        *value = if value == "true" { "yes" } else { "no" }.to_owned();
    }
    let bin_directory =
        find_redis(table.read_optional("bin", Item::read_text)?.map(|path| directory.join(path)))
            .ok_or_else(|| {
            table
                .find("bin")
                .unwrap_or(table)
                .make_error(format_args!("Redis was not found. {REDIS_ADVICE}"))
        })?;
    Ok(DatabaseConfig {
        name,
        kind: DatabaseKind::Redis,
        bin_directory,
        schema: None,
        setup,
        settings,
    })
}

fn parse_database(name: Name, table: Item<'_>, directory: &Path) -> Result<DatabaseConfig> {
    table.check_keys(&["type", "schema", "setup", "config", "bin"])?;
    let schema = table.read_optional("schema", |item| read_schema(item, directory))?;
    let (setup, settings) =
        (table.read_optional("setup", Item::read_string)?, table.read_map("config")?);
    let bin_directory = match table.find("bin") {
        Some(item) => Some(directory.join(item.read_text()?)).filter(|path| is_installation(path)),
        None => find_installation(),
    };
    let bin_directory = bin_directory.ok_or_else(|| {
        table
            .find("bin")
            .unwrap_or(table)
            .make_error(format_args!("PostgreSQL was not found. {INSTALL_ADVICE}"))
    })?;
    Ok(DatabaseConfig {
        name,
        kind: DatabaseKind::Postgres,
        bin_directory,
        schema,
        setup,
        settings,
    })
}

fn read_schema(item: Item<'_>, directory: &Path) -> Result<String> {
    let path = directory.join(item.read_text()?);
    if path.is_dir() {
        return crashpoint_sql::migrations(path).map_err(|mistake| item.make_error(mistake));
    }
    std::fs::read_to_string(&path).map_err(|error| {
        item.make_error(format_args!(
            "cannot read {}: {error}. `schema` is a SQL file or a migration directory, relative to this file",
            path.display()
        ))
    })
}

fn parse_api(name: Name, table: Item<'_>, config: &Config) -> Result<ApiConfig> {
    table.check_keys(&["type", "routes", "hosts", "idempotency"])?;
    let hosts = table.read_list("hosts", |item| {
        let host = item.read_text()?.to_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if !host.split('.').all(is_label)
            || host == "localhost"
            || host.parse::<std::net::IpAddr>().is_ok()
        {
            Err(item.make_type_error(
                "a list of host names, such as \"api.example.com\", with no scheme or port",
            ))
        } else if config.apis.iter().any(|api| api.hosts.contains(&host)) {
            Err(item.make_error(format_args!(
                "two services have the host `{host}`. Remove it from one"
            )))
        } else {
            Ok(host)
        }
    })?;
    let routes = table.read_optional("routes", Item::read_entries)?.unwrap_or_default();
    let routes = routes.into_iter().map(parse_route).collect::<Result<Vec<_>>>()?;
    let default_retention = ApiSettings::default().key_retention;
    let key_retention = table.read_optional("idempotency", |item| match item.read_bool() {
        Ok(is_enabled) => Ok(default_retention.filter(|_| is_enabled)),
        Err(_) => item
            .read_duration()
            .map(Some)
            .map_err(|_| item.make_type_error("`false`, or a duration such as \"24h\"")),
    })?;
    Ok(ApiConfig {
        name,
        hosts,
        settings: ApiSettings { routes, key_retention: key_retention.unwrap_or(default_retention) },
    })
}

fn parse_route(table: Item<'_>) -> Result<Route> {
    let pattern = table.key.parse().map_err(|mistake| table.make_error(mistake))?;
    table.check_keys(&["status", "body"])?;
    let status = table.read_optional("status", |item| item.read_integer(200..=599))?;
    let body = table.read_optional("body", |item| {
        item.read_string().or_else(|_| Ok(item.read_json()?.to_string()))
    })?;
    let default = ApiResponse::default();
    Ok(Route {
        pattern,
        response: ApiResponse {
            status: status.unwrap_or(default.status),
            body: body.unwrap_or(default.body),
        },
    })
}
