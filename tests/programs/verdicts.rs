//! Ordinary programs for which a time jump, or a call that resembles a repeat, could give a wrong verdict.

use crate::project::{MAIL, Project, SHOP};

const BASE_RUN: &str = "check --faults 0 --seeds 0";
const NO_LOST_ORDERS: &str = r#"
[[require]]
invariant = "no-lost-intents"
intents = { in = "mail", requests = "POST /orders" }
effects = { in = "mail", requests = "POST /receipts" }
"#;

/// Returns a project whose program `api` is the function `pattern`. `keys` follow its `run`.
fn make_project(pattern: &str, keys: &str) -> Project {
    let project = Project::new(&[
        MAIL,
        &format!("[programs.api]\nrun = 'python3 patterns.py {pattern}'\n"),
        keys,
    ]);
    project.write_file("patterns.py", include_str!("fixtures/patterns.py"));
    project
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn counting_loop_that_only_a_fault_starts_is_audited() {
    make_project("resend_after_polling", "").expect(
        "check --only http-error --seeds 0",
        1,
        &["no-duplicate-effects"],
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn write_to_the_path_of_an_earlier_read_gets_faults() {
    // The 17th poll is the last that is a point.
    for (poll_count, number) in [(1, 2), (30, 17)] {
        let client = format!(
            "port = 8000\n[clients.user]\nrun = 'python3 patterns.py call_rpc {poll_count}'"
        );
        make_project("serve_rpc", &client).expect(
            "check --only duplicate --seeds 0",
            1,
            &[&format!("duplicate user api.post:/rpc#{number}")],
        );
    }
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn restart_that_a_jump_causes_repairs_no_loss() {
    // Each exit of this program's child must not hide the exit of the other program.
    let cron = "[programs.cron]\nrun = 'for _ in $(seq 40); do sleep 200; curl -s mail/status; done; exec sleep inf'";
    for (pattern, keys) in [
        ("exit_when_unhealthy", cron),
        ("replace_unhealthy_worker", ""),
        ("drain_briefly_when_unhealthy", ""),
        ("drain_slowly_when_unhealthy", ""),
    ] {
        make_project(pattern, &format!("{keys}{NO_LOST_ORDERS}")).expect(
            "run --fault 'lose-request api mail.post:/receipts'",
            1,
            &["no-lost-intents"],
        );
    }
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn routine_calls_are_points_of_an_unreduced_search() {
    let project = make_project("count_heartbeats", "");
    project.expect("check --only lose-request --seeds 0", 0, &["a periodic call needs no fault"]);
    project.expect("check --only lose-request --seeds 0 --unreduced", 1, &["mail.repeat#3"]);
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn backoff_of_many_short_sleeps_ends_on_time() {
    make_project("back_off_in_short_sleeps", "").expect(
        "run --fault 'lose-response api mail.post:/receipts'",
        0,
        &["holds"],
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn nightly_job_meets_its_deadline() {
    make_project("send_nightly", &format!("{NO_LOST_ORDERS}within = '30h'")).expect(
        BASE_RUN,
        0,
        &["holds"],
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn counting_loop_beside_a_fast_timer_meets_its_deadline() {
    make_project("send_after_counted_polls", &format!("{NO_LOST_ORDERS}within = '8m'")).expect(
        "run",
        0,
        &["holds"],
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn heartbeat_that_a_jump_expires_repairs_no_loss() {
    // The search stops at this plan, before it has audited any run.
    make_project("resend_when_heartbeat_expires", NO_LOST_ORDERS).expect(
        "check --only lose-request --seeds 0",
        1,
        &["found in 3 runs", "lose-request api mail.post:/receipts"],
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn idempotency_key_ignores_the_query_string() {
    make_project("retry_with_timestamp", "").expect(BASE_RUN, 0, &["holds"]);
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn throttled_poll_does_not_block_in_the_kernel() {
    make_project("lose_ready_event", "").expect(BASE_RUN, 0, &["holds"]);
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn row_that_only_time_makes_appear_is_observed() {
    let condition = "NOT done AND now() > '2030-01-01 00:05'";
    for query in [&format!("SELECT id FROM orders WHERE {condition}"), "SELECT id FROM late"] {
        let tables = format!(
            r#"
            [programs.api]
            run = """psql -c "CREATE VIEW late AS SELECT id FROM orders WHERE {condition}; INSERT INTO orders VALUES (1)"
            sleep 900; psql -c 'UPDATE orders SET done = true'; exec sleep inf"""
            [[require]]
            invariant = "no-rows"
            rows = {{ in = "shop", sql = "{query}" }}
            within = "0s"
        "#
        );
        Project::new(&[SHOP, &tables]).expect(BASE_RUN, 1, &["id = 1"]);
    }
}

#[test]
#[ignore = "needs user namespaces, Python and curl"]
fn each_request_that_an_invariant_reads_is_a_point() {
    let tables = r#"
        [programs.api]
        run = "python3 server.py"
        port = 8000
        [clients.user]
        run = "for id in $(seq 20); do curl -s api:8000/orders/$id -d 1; sleep 1; done"
        [[require]]
        invariant = "no-duplicate-effects"
        effects = { in = "api", requests = "POST /orders/*" }
    "#;
    Project::new(&[tables]).expect("points", 0, &["lose-request user api.post:/orders/*#20"]);
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn termination_drops_no_command_from_the_middle_of_a_pipeline() {
    let tables = r#"
        [services.redis]
        type = "redis"
        [[require]]
        invariant = "no-ghost-events"
        intents = { in = "redis", command = "LRANGE jobs 0 -1" }
        effects = { in = "redis", command = "LRANGE queue 0 -1" }
    "#;
    make_project("send_pipeline", tables).expect(
        "run --fault 'terminate api before redis.lpush:jobs'",
        0,
        &["holds"],
    );
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn crash_before_a_call_spares_the_call_written_before_it() {
    let tables = r#"
        [services.redis]
        type = "redis"
        [[require]]
        invariant = "no-lost-intents"
        intents = { in = "redis", command = "LRANGE jobs 0 -1" }
        effects = { in = "redis", command = "LRANGE queue 0 -1" }
    "#;
    make_project("write_to_newer_connection_first", tables).expect(
        "run --fault 'crash api before redis.lpush:queue'",
        1,
        &["no-lost-intents"],
    );
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn polls_beside_a_long_poll_are_no_busy_loop() {
    let run = make_project("poll_beside_a_blocking_pop", "[services.redis]\ntype = 'redis'")
        .expect_json("run", 0);
    assert!(!run.to_string().contains("postponed"));
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn poll_after_the_last_jump_is_executed() {
    // The search stops at this plan, before it has audited any run.
    make_project("resend_at_the_horizon", "[services.redis]\ntype = 'redis'").expect(
        "check --only lose-response --seeds 0",
        1,
        &["found in 2 runs", "no-duplicate-effects"],
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn crash_before_a_call_spares_the_response_written_before_it() {
    let tables = r#"port = 8000
        [[requests]]
        send = "POST http://api:8000/events/1"
        [[require]]
        invariant = "no-lost-intents"
        intents = { in = "api", requests = "POST /events/*" }
        effects = { in = "mail", requests = "POST /events/*" }
    "#;
    make_project("forward_after_responding", tables).expect(
        "run --fault 'crash api before mail.post:/events/*'",
        1,
        &["no-lost-intents"],
    );
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn stalls_exceed_observed_and_declared_leases() {
    let tables = "[services.redis]\ntype = 'redis'\n[assume]\nleases = ['3m']";
    let check = make_project("take_lease_in_script", tables).expect_json(BASE_RUN, 0);
    assert_eq!(
        check["results"][0]["durations"],
        serde_json::json!(["1s", "40s", "1m20s", "4m", "1h"])
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn jumps_do_not_extend_a_limit_on_attempts() {
    make_project("retry_beside_ticker", NO_LOST_ORDERS).expect(
        "run --fault 'outage mail when api calls mail.post:/receipts for 1h'",
        1,
        &["no-lost-intents"],
    );
    make_project("poll_with_attempt_limit", NO_LOST_ORDERS).expect(
        BASE_RUN,
        1,
        &["no-lost-intents"],
    );
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn redis_without_eval_is_inconclusive() {
    let tables = "[services.redis]\ntype = 'redis'\nconfig = { rename-command = 'EVAL other' }";
    make_project("take_lease_in_script", tables).expect(BASE_RUN, 3, &["disables EVAL"]);
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn poll_of_the_server_time_is_routine() {
    let project = make_project("poll_server_time", "[services.redis]\ntype = 'redis'");
    project.expect("run", 3, &["api repeats", "a periodic call needs no fault"]);
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn work_that_is_due_after_two_weeks_is_not_lost() {
    make_project("send_after_trial", NO_LOST_ORDERS).expect("run", 0, &["holds"]);
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn retry_limit_that_only_an_outage_exhausts_is_found() {
    make_project("drop_after_retries", NO_LOST_ORDERS).expect(
        "check --only outage,partition --seeds 0",
        1,
        &["no-lost-intents", "outage mail"],
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn timers_that_an_event_loop_hides_fire_on_time() {
    // Each program sends a duplicate only if it is on time.
    make_project("export_beside_ticker", "").expect("run", 1, &["no-duplicate-effects"]);
    make_project("schedule_beside_ticker", "").expect(
        "run --fault 'crash api after mail.get:/status'",
        1,
        &["no-duplicate-effects"],
    );
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn poll_that_finds_due_work_gets_faults_before_it_is_sent() {
    let tables = format!("[services.redis]\ntype = 'redis'\n{NO_LOST_ORDERS}");
    let project = make_project("poll_until_due", &tables);
    project.expect("points", 0, &["lose-request api redis.eval#2"]);
    project.expect("run --fault 'lose-request api redis.eval#2'", 1, &["no-lost-intents"]);
}

#[test]
#[ignore = "needs user namespaces, Redis and Python"]
fn idle_timeout_that_a_jump_expires_repairs_no_loss() {
    let tables = format!(
        "[services.redis]\ntype = 'redis'\nconfig = {{ timeout = '600' }}\n{NO_LOST_ORDERS}"
    );
    make_project("skip_failure_until_reconnect", &tables).expect(
        "run --fault 'lose-request api mail.post:/receipts'",
        1,
        &["no-lost-intents"],
    );
}
