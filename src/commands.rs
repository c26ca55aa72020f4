//! Executes the subcommands.

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::CommandFactory;
use crashpoint::{Budget, Fault, Scenario, Verdict};
use crashpoint_reports::{Case, Check, json, markdown, text};

use crate::arguments::{Arguments, BudgetOptions, Command, parse_faults};
use crate::error::CliError;
use crate::format::Format;
use crate::output::{self, Output};
use crate::registry::ScenarioRegistry;
use crate::selection::{Selector, find_default_name};
use crate::{files, progress};

pub(crate) fn execute_command(
    arguments: Arguments,
    scenarios: ScenarioRegistry<'_>,
) -> Result<Output, CliError> {
    let Arguments { command, format, variables } = arguments;
    let selector = Selector { registry: scenarios, variables: variables.into_iter().collect() };
    let command = command.unwrap_or(Command::Matrix {
        prefixes: Vec::new(),
        budget_options: BudgetOptions::default(),
    });
    command.validate_format(format)?;
    scenarios.validate_unique_names()?;
    let started_at = Instant::now();
    Ok(match command {
        Command::Matrix { prefixes, budget_options } => {
            let selected = selector.select_by_prefixes(prefixes)?;
            let matrix = progress::run_with_progress(budget_options.into_budget(), |budget| {
                crashpoint::matrix(&selected, budget)
            })?;
            output::render_matrix(&matrix, format)
        }
        Command::List => {
            let infos: Vec<_> =
                scenarios.0.iter().map(|scenario| scenario.get_info().clone()).collect();
            let render_list =
                if format == Format::Markdown { markdown::render_list } else { text::render_list };
            output::render_without_verdict(
                format,
                || render_list(&infos),
                || json::serialize_list("scenarios", &infos),
            )
        }
        Command::Check { names, all, budget_options, invariant, shard, output_directory } => {
            let budget = invariant
                .as_deref()
                .into_iter()
                .fold(budget_options.into_budget(), Budget::invariant);
            let budget =
                shard.into_iter().fold(budget, |budget, [index, count]| budget.shard(index, count));
            let selected = match &names[..] {
                _ if all => selector.select_all()?,
                [] => vec![
                    selector.select(&find_default_name().ok_or(CliError::MissingScenarioName)?)?,
                ],
                names => {
                    names.iter().map(|name| selector.select(name)).collect::<Result<_, _>>()?
                }
            };
            output::render_checks(
                &run_checks(&selected, budget, output_directory.as_deref(), format)?,
                format,
            )
        }
        Command::Merge { files, output_directory } => output::render_checks(
            &merge_shards(&files, output_directory.as_deref(), format)?,
            format,
        ),
        Command::Run { name, seed, mut faults, shows_output } => {
            let scenario = selector.select_among_faults(name, &mut faults)?;
            let mut run = match seed {
                Some(seed) => scenario.run_seed(seed),
                None => scenario.run(&parse_faults(&faults)?)?,
            };
            files::write_temp_report(&mut run, format);
            output::append_program_output(
                output::render_run(&run, format, started_at.elapsed()),
                &run,
                format,
                shows_output,
            )
        }
        Command::Points { name, mut faults } => {
            let scenario = selector.select_among_faults(name, &mut faults)?;
            let points = scenario.points(&parse_faults(&faults)?)?;
            let points: Vec<_> = points.iter().map(Fault::to_string).collect();
            let render_lines = || points.iter().flat_map(|point| [point.as_str(), "\n"]).collect();
            output::render_without_verdict(format, render_lines, || {
                json::serialize_list("faults", &points)
            })
        }
        Command::Replay { case, shows_output } => {
            let mut case = read_case(&case)?;
            let scenario = selector.select_for_case(&mut case)?;
            let mut replay = progress::run_with_progress(Budget::default(), |budget| {
                scenario.replay_within(&case, budget)
            })?;
            let new_failure = replay.search.as_mut().and_then(|search| search.failure.as_mut());
            files::write_temp_report(new_failure.unwrap_or(&mut replay.run), format);
            output::append_program_output(
                output::render_replay(&replay, format, started_at.elapsed()),
                &replay.run,
                format,
                shows_output,
            )
        }
        Command::Sql { file, seed } => {
            let script =
                crashpoint::run_sql(&files::read_text(&file, files::MAX_INPUT_BYTES)?, seed);
            let script =
                script.map_err(|source| CliError::InvalidSqlScript { path: file, source })?;
            output::render_without_verdict(
                format,
                || text::render_sql(&script),
                || json::document(&script),
            )
        }
        #[cfg(feature = "catalogue")]
        Command::New { directory, git_url, exercises, solutions } => (
            crate::starter::create_project(
                &directory,
                git_url.as_deref(),
                exercises.then_some(solutions),
            )?,
            Verdict::Holds,
        ),
        #[cfg(feature = "catalogue")]
        Command::Learn(arguments) => crate::learn::run_command(arguments, format)?,
        #[cfg(feature = "programs")]
        Command::Init { directory } => crate::programs::create_project_file(directory)?,
        #[cfg(feature = "programs")]
        Command::Doctor => crate::programs::diagnose_host(),
        Command::Lab { name, port } => {
            let selected = match name.or_else(find_default_name) {
                Some(name) => vec![selector.select(&name)?],
                None => selector.select_all()?,
            };
            match crate::lab::serve(&selected, port)? {}
        }
        Command::Completions { shell } => (generate_completions(shell), Verdict::Holds),
    })
}

fn run_checks(
    scenarios: &[Scenario],
    budget: Budget,
    output_directory: Option<&Path>,
    format: Format,
) -> Result<Vec<Check>, CliError> {
    output_directory.map(files::create_output_directory).transpose()?;
    let checks = progress::run_with_progress(budget, |budget| {
        let run_check = |scenario: &Scenario| {
            scenario.check(budget).map(|check| files::save_check(check, output_directory, format))
        };
        scenarios.iter().map(run_check).collect::<Result<Vec<_>, _>>()
    });
    Ok(checks?)
}

fn merge_shards(
    paths: &[PathBuf],
    output_directory: Option<&Path>,
    format: Format,
) -> Result<Vec<Check>, CliError> {
    let mut shards = Vec::new();
    for path in paths {
        let results = json::parse_results(&files::read_text(path, files::MAX_SHARD_BYTES)?);
        shards.extend(
            results
                .map_err(|source| CliError::InvalidShardResult { path: path.clone(), source })?,
        );
    }
    output_directory.map(files::create_output_directory).transpose()?;
    Ok(crashpoint::merge(shards)?
        .into_iter()
        .map(|check| files::save_check(check, output_directory, format))
        .collect())
}

/// Generates the completion script for the name in `argv[0]`, because a project's binary has its
/// own name.
fn generate_completions(shell: clap_complete::Shell) -> String {
    let (program, mut script) =
        (PathBuf::from(std::env::args_os().next().unwrap_or_default()), Vec::new());
    let name = program.file_stem().unwrap_or_default().to_string_lossy();
    clap_complete::generate(shell, &mut Arguments::command(), name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Parses `argument` as a case token, or reads the failure file at that path.
fn read_case(argument: &str) -> Result<Case, CliError> {
    let argument = argument.trim_start_matches("CRASHPOINT_CASE=");
    let is_token = argument.trim_start().starts_with("cp")
        && !argument.contains(['/', '\\'])
        && !Path::new(argument).exists();
    let text = if is_token {
        argument.to_owned()
    } else {
        files::read_text(Path::new(argument), files::MAX_INPUT_BYTES)?
    };
    Ok(text.parse()?)
}
