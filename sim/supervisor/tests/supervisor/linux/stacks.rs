//! Real servers and language runtimes run unmodified, and repeat exactly.

use std::process::Command;
use std::time::Duration;

use crashpoint_supervisor::Sandbox;

use super::run::*;
use super::{Tests, name_functions};

pub const TESTS: Tests =
    name_functions![postgres_repeats, python_repeats, node_repeats, java_repeats];

fn assert_repeats(make_command: impl Fn() -> Command, expected_suffix: &str, min_time: Duration) {
    let mut sandbox = Sandbox::enter(0).unwrap();
    let first = run_to_exit(&mut sandbox, make_command(), 1).unwrap();
    assert!(first.status.success() && first.output.ends_with(expected_suffix), "{first:?}");
    assert!(first.time >= min_time, "{first:?}");
    assert_eq!(first, run_to_exit(&mut sandbox, make_command(), 1).unwrap());
}

fn postgres_repeats() {
    let script = r#"
        PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH
        initdb -U postgres --no-sync data >/dev/null
        pg_ctl -D data -l log -o '-c unix_socket_directories=' start >/dev/null
        query() { psql -h 127.0.0.1 -U postgres -qAt "$@" 2>&1 || true; }
        query -c 'CREATE TABLE t AS SELECT gen_random_uuid(), random(), now(), pg_backend_pid()' -c 'TABLE t'
        query -c 'BEGIN' -c 'LOCK t' -c 'SELECT pg_sleep(120)' >/dev/null &
        sleep 1
        query -c "SET lock_timeout = '1min'" -c 'TABLE t' | head -1
        wait
        pg_ctl -D data -m immediate -l log restart >/dev/null
        query -c 'SELECT count(*) FROM t'"#;
    let expected = "ERROR:  canceling statement due to lock timeout\n1\n";
    assert_repeats(|| make_script(script), expected, Duration::from_secs(120));
}

fn python_repeats() {
    let script = r#"/usr/bin/python3 - <<'END'
import asyncio, concurrent.futures, multiprocessing, time, uuid
def work(index):
    time.sleep(index * 60)
    return index
async def main():
    async def echo(reader, writer):
        await asyncio.sleep(3600)
        writer.write(await reader.readline())
    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    writer.write(b"echo\n")
    return await reader.readline()
print(uuid.uuid4(), hash("text"), time.time(), id(work))
with multiprocessing.Pool(2) as pool, concurrent.futures.ThreadPoolExecutor(3) as threads:
    print(pool.map(work, range(4)), list(threads.map(work, range(4))), asyncio.run(main()))
END"#;
    assert_repeats(
        || make_script(script),
        "[0, 1, 2, 3] [0, 1, 2, 3] b'echo\\n'\n",
        Duration::from_secs(3_600),
    );
}

fn node_repeats() {
    let script = r#"node - <<'END'
const http = require("http");
console.log(Math.random(), require("crypto").randomUUID(), Date.now());
const server = http.createServer((_, response) => setTimeout(() => response.end("x".repeat(5e6)), 200_000));
server.listen(0, "127.0.0.1", () => http.get({ host: "localhost", port: server.address().port, agent: false }, async (response) => {
  let size = 0;
  for await (const chunk of response) size += chunk.length;
  console.log(size, String(require("child_process").execSync("echo child")).trim());
  server.close();
}));
END"#;
    assert_repeats(|| make_script(script), "5000000 child\n", Duration::from_secs(200));
}

fn java_repeats() {
    let script = r#"cat >Main.java <<'END'
import java.util.concurrent.*;
public class Main {
    public static void main(String[] arguments) throws Exception {
        System.out.println(java.util.UUID.randomUUID() + " " + Math.random() + " " + System.nanoTime());
        var executor = Executors.newScheduledThreadPool(2);
        System.out.println(executor.schedule(() -> "late", 15, TimeUnit.MINUTES).get());
        executor.shutdown();
    }
}
END
java Main.java"#;
    assert_repeats(|| make_script(script), "late\n", Duration::from_secs(900));
}
