//! HTTP between programs and to outside APIs, TLS, and other protocols.

use crate::project::{MAIL, Project, list_output};

/// Both programs listen on the same port of all addresses.
const SERVERS: &str = r#"
[programs.front]
run = "python3 server.py back:8000"
port = 8000

[programs.back]
run = "python3 server.py mail"
port = 8000
replicas = 2
"#;

#[test]
#[ignore = "needs user namespaces, curl and Python"]
fn chunked_bodies_and_keep_alive_pass_between_programs() {
    let client = r#"
[clients.test]
run = '''head -c 3000000 /dev/zero >large
curl -s -H 'Transfer-Encoding: chunked' --data-binary @large front:8000/forward | cmp - large
curl -s -w ' %{num_connects}\n' -d 7 back:8000/forward back:8000/orders/42'''
"#;
    let project = Project::new(&[MAIL, SERVERS, client]);
    let run = project.expect_json("run", 0);
    let expected = [
        "front received 3000000",
        "back-1 received 3000000",
        "back-2 received 1",
        "back-1 received 1",
        "{} 1",
        "7 0",
    ];
    let mut lines = list_output(&run);
    lines.sort_by_key(|line| !line.contains("received"));
    assert_eq!(lines, expected);
    project.expect(
        "points",
        0,
        &["lose-response test back.post:/orders/*", "delay front back.post:/receipts"],
    );
}

#[test]
#[ignore = "needs user namespaces, curl and Python"]
fn each_kind_of_fault_reaches_the_processes() {
    let client = r#"
[clients.test]
run = '''curl -s -w '%{http_code} at ' -o /dev/null -d 7 back:8000/forward; status=$?; date -u +%T; curl -s -d 8 mail/receipts; exit $status'''

[programs.back]
run = "date -u +%T; python3 server.py mail"
port = 8000

[[require]]
invariant = "acked-means-done"
acked = { in = "back", requests = "POST /forward" }
done = { in = "mail", requests = "POST /receipts" }
"#;
    let project = Project::new(&[MAIL, client]);
    for (fault, code, expected) in [
        ("lose-request test back.post", 0, "test 000 at 00:00:00"),
        ("lose-response test back.post", 0, "test 000 at 00:00:00"),
        ("delay test back.post for 10m", 0, "test 200 at 00:10:00"),
        ("pause back before mail.post for 1h", 0, "test 200 at 01:00:00"),
        ("partition test and back when test calls back.post for 5m", 0, "test 000 at 00:05:00"),
        ("outage back when test calls back.post for 5m", 0, "test 000 at 00:00:00"),
        ("http-error test back.post with 503", 0, "test 503 at 00:00:00"),
        ("http-error back mail.post with 429", 1, "acked-means-done"),
        ("duplicate test back.post", 1, "no-duplicate-effects"),
        ("disconnect back before mail.post", 0, "test 000 at 00:00:00"),
        ("crash back after mail.post", 0, "back 00:00:01"),
        ("terminate back after mail.post", 0, "back got SIGTERM"),
        ("skew back behind by 1m", 0, "back 23:59:00"),
    ] {
        project.expect(&format!("run --output --fault '{fault}'"), code, &[expected]);
    }
}

#[test]
#[ignore = "needs user namespaces, curl and Python"]
fn requests_are_scheduled_and_retried() {
    let requests = r#"
[[requests]]
send = "POST http://back:8000/forward"
json = { id = 1 }
retries = 1

[[requests]]
send = "POST http://back:8000/forward"
body = "later"
at = "2h"
"#;
    let run = Project::new(&[MAIL, SERVERS, requests])
        .expect_json("run --fault 'lose-request client back.post'", 0);
    let events = run["events"].as_array().unwrap().iter().filter(|event| event["to"] == "mail");
    let calls: Vec<_> = events
        .map(|event| {
            (event["at_us"].as_u64().unwrap() / 1_000_000, event["text"].as_str().unwrap())
        })
        .collect();
    assert_eq!(calls, [(1, r#"post /receipts {"id":1}"#), (7_200, "post /receipts later")]);
}

#[test]
#[ignore = "needs user namespaces, curl, Python and Java"]
fn declared_hosts_have_tls_routes_and_idempotency_keys() {
    let project = Project::new(&[r#"
[services.bank]
type = "http"
hosts = ["api.bank.test"]
routes."POST /charges/*" = { status = 201, body = { id = "c1" } }

[programs.payer]
run = '''charge() { curl -sS -w ' %{http_code}\n' -H 'Idempotency-Key: k' -d "order=$1" https://api.bank.test/charges/1; }
python3 -c 'import urllib.request as r; print(r.urlopen("https://api.bank.test/").read())'
java -XX:-UsePerfData -XX:TieredStopAtLevel=1 Get
charge 1; charge 1; charge 2; sleep 25h; charge 1; exec sleep inf'''

[[require]]
invariant = "no-duplicate-effects"
effects = { in = "bank", requests = "POST /charges/{id}", fields = ["/order", "/id"] }
"#]);
    let body = r#"System.out.println(new String(new java.net.URL("https://api.bank.test/").openStream().readAllBytes()));"#;
    project.write_file("Get.java", &format!("class Get {{ public static void main(String[] arguments) throws Exception {{ {body} }} }}"));
    assert!(
        std::process::Command::new("javac")
            .arg(project.get_path("Get.java"))
            .status()
            .unwrap()
            .success()
    );
    let run = project.expect_json("run", 1);
    let (created, rejected) = (
        r#"{"id":"c1"} 201"#,
        r#"{"error":"the Idempotency-Key was first used with another body"} 422"#,
    );
    assert_eq!(list_output(&run), ["b'{}'", "{}", created, created, rejected, created]);
    assert_eq!(run["violations"][0]["observed"], "it is there 2 times");
}

#[test]
#[ignore = "needs user namespaces, curl and Python"]
fn unknown_protocol_gets_connection_level_faults() {
    let programs = "[programs.store]\nrun = 'python3 stream.py server'\nport = 7000\n[clients.test]\nrun = 'python3 stream.py client'";
    let project = Project::new(&[MAIL, programs]);
    let note = "test has a connection to store that is not HTTP/1.1, so it gets only connection-level faults";
    project.expect("run --output", 0, &[note, "test hello", "test stored"]);
    let points =
        project.expect("points", 0, &["lose-request test store.send", "partition test and store"]);
    assert!(!points.contains("duplicate test"));
}
