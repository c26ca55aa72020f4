//! When a run of programs is over. The Java example covers a lease that expires.

use crate::project::{MAIL, Project, SHOP};

const ALL_DONE: &str = r#"
[[require]]
invariant = "no-rows"
rows = { in = "shop", sql = "SELECT id FROM orders WHERE NOT done" }
"#;

/// Returns a program that inserts an order, and then executes `statement` every `period`.
fn make_poller(statement: &str, period: &str) -> String {
    format!(
        "[programs.api]\nrun = '''(echo 'INSERT INTO orders VALUES (1);'; echo \"{statement} \\\\\\\\watch {period}\") | psql -qo /dev/null'''\n"
    )
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn polled_job_that_finishes_after_two_days_holds() {
    let poller =
        make_poller("UPDATE orders SET done = true WHERE NOT done AND now() > '2030-01-03'", "10");
    Project::new(&[SHOP, ALL_DONE, &poller]).expect("check --faults 0 --seeds 0", 0, &["holds"]);
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn sleep_of_a_month_is_waited_for() {
    let program = "[programs.api]\nrun = 'curl -s mail/receipts -d 1; (while :; do sleep 1h; done) & sleep 30d; curl -s mail/receipts -d 1; wait'";
    Project::new(&[MAIL, program]).expect("run", 1, &["no-duplicate-effects"]);
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn endless_heartbeat_gets_a_verdict() {
    let poller =
        make_poller("CREATE TABLE beats AS SELECT now() AS at; UPDATE beats SET at = now()", "10");
    let project = Project::new(&[SHOP, ALL_DONE, &poller]);
    project.expect(
        "check --faults 0 --seeds 0",
        1,
        &["returned the row with id = 1 at the end of the run"],
    );
    project.write_file(
        "crashpoint.toml",
        &[SHOP, ALL_DONE, &poller.replace("(1)", "(1, true)")].concat(),
    );
    project.expect("check --faults 0 --seeds 0", 0, &["holds"]);
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn fixed_rate_timer_that_catches_up_gets_a_verdict() {
    let project = Project::new(&[MAIL, "[programs.api]\nrun = 'python3 poll.py'"]);
    let script = [
        "import http.client, itertools, time",
        "connection, start = http.client.HTTPConnection('mail'), time.monotonic()",
        "for tick in itertools.count():",
        "    time.sleep(max(0, start + tick - time.monotonic()))",
        "    connection.request('GET' if tick else 'POST', '/receipts')",
        "    connection.getresponse().read()",
    ];
    project.write_file("poll.py", &script.join("\n"));
    project.expect("check --faults 0 --seeds 0", 0, &["holds"]);
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn loop_of_long_polls_ends_after_restart() {
    let queue =
        "[services.sqs]\ntype = 'sqs'\nqueues = ['jobs']\n[programs.api]\nrun = 'python3 poll.py'";
    let project = Project::new(&[MAIL, queue]);
    let script = [
        "import http.client, json, os",
        "mail, sqs = map(http.client.HTTPConnection, ['mail', 'sqs'])",
        "mail.request('POST', '/receipts', os.urandom(8).hex())",
        "mail.getresponse().read()",
        "body = json.dumps({'QueueUrl': 'http://sqs/000000000000/jobs', 'WaitTimeSeconds': 20})",
        "while True:",
        "    sqs.request('POST', '/', body, {'X-Amz-Target': 'AmazonSQS.ReceiveMessage', 'Content-Type': 'application/x-amz-json-1.0'})",
        "    assert sqs.getresponse().read() == b'{}'",
    ];
    project.write_file("poll.py", &script.join("\n"));
    project.expect("run --fault 'crash api after mail.post:/receipts'", 0, &["holds"]);
}
