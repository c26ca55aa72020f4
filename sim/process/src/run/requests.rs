//! Sends the `[[requests]]` of a file.

use std::time::Duration;

use crashpoint_engine::operations::{nodes, tasks, timers, waits};
use crashpoint_engine::{Engine, ReplicaId, WaitId};
use crashpoint_models::api::ApiResponse;

use super::caller::Caller;
use crate::config::RequestConfig;
use crate::http::message::{Content, Request, Response};

const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It waits for the previous request to finish.
    Queued,
    Sleeping(WaitId),
    Sent(WaitId),
    Finished,
}

struct Entry<'a> {
    config: &'a RequestConfig,
    caller: Caller,
    state: State,
    retry_count: u32,
    is_api: bool,
}

pub struct RequestSender<'a>(Vec<Entry<'a>>);

impl<'a> RequestSender<'a> {
    pub fn start(engine: &mut Engine, id: ReplicaId, requests: &'a [RequestConfig]) -> Self {
        let incarnation = nodes::start_incarnation(engine, id);
        let entries = requests.iter().enumerate().map(|(index, config)| {
            let caller =
                Caller { incarnation, task: tasks::add_main_task(engine, incarnation, index) };
            let state =
                config.send_at.map_or(State::Queued, |delay| start_sleep(engine, caller, delay));
            Entry {
                config,
                caller,
                state,
                retry_count: 0,
                is_api: engine.state().find_model(config.host).is_some(),
            }
        });
        Self(entries.collect())
    }

    /// Returns whether any request made progress.
    pub fn poll(&mut self, engine: &mut Engine) -> bool {
        let (mut has_progress, mut is_previous_finished) = (false, true);
        for entry in &mut self.0 {
            let state = entry.get_next_state(engine, is_previous_finished);
            has_progress |= std::mem::replace(&mut entry.state, state) != state;
            is_previous_finished = state == State::Finished;
        }
        has_progress
    }

    pub fn find_unanswered(&self) -> Option<String> {
        let config = self.0.iter().find(|entry| matches!(entry.state, State::Sent(_)))?.config;
        Some(format!("{} http://{}{}", config.method.to_uppercase(), config.host, config.target))
    }
}

fn start_sleep(engine: &mut Engine, caller: Caller, duration: Duration) -> State {
    State::Sleeping(
        caller.run_as_task(engine, |engine| {
            timers::start_sleep(engine, caller.incarnation, duration, 0)
        }),
    )
}

impl Entry<'_> {
    fn get_next_state(&mut self, engine: &mut Engine, is_previous_finished: bool) -> State {
        match self.state {
            State::Queued if is_previous_finished => self.send(engine),
            State::Sleeping(wait) if waits::poll_wait(engine, wait).is_some() => self.send(engine),
            State::Sent(wait) if let Some(outcome) = waits::poll_wait(engine, wait) => {
                let status = outcome.ok().and_then(|output| output.response).map(|message| {
                    match self.is_api {
                        true => message.into_concrete::<ApiResponse>().status,
                        false => message.into_concrete::<Response>().status,
                    }
                });
                let is_final = status.is_some_and(|status| status < 500 && status != 429);
                if is_final || self.retry_count == self.config.retry_count {
                    return State::Finished;
                }
                self.retry_count += 1;
                start_sleep(engine, self.caller, RETRY_DELAY)
            }
            state => state,
        }
    }

    fn send(&self, engine: &mut Engine) -> State {
        let RequestConfig { method, host, target, headers, body, .. } = self.config;
        let headers = headers
            .iter()
            .map(|(name, value)| (name.clone(), value.clone().into_bytes()))
            .collect();
        let content = Content { headers, body: body.clone().into_bytes() };
        let request = Request {
            method: method.clone(),
            target: target.clone(),
            content,
            closes_connection: false,
        };
        State::Sent(self.caller.send_request(engine, *host, request, self.is_api))
    }
}
