import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** An API that enqueues credits, and a worker that writes them to a ledger. */
public final class JobQueue {
    private static final boolean IS_FIXED = "1".equals(System.getenv("FIXED"));
    private static final String JDBC_URL = System.getenv("JDBC_URL");
    private static final long POLL_INTERVAL_MILLIS = 5_000;
    private static final Pattern CREDIT_FORM = Pattern.compile("id=(\\d{1,18})&amount=(\\d{1,18})");

    private static final String INSERT_JOB = "INSERT INTO jobs (id, amount) VALUES (?, ?) ON CONFLICT DO NOTHING";

    private static final String LEASE_JOB = """
            UPDATE jobs SET attempt = attempt + 1, leased_until = now() + interval '15 minutes'
            WHERE id = (
                SELECT id FROM jobs WHERE NOT done AND (leased_until IS NULL OR leased_until < now())
                ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
            )
            RETURNING id, amount, attempt""";

    /** The attempt is a fencing token: this has no effect once the job has been leased again. */
    private static final String COMPLETE_JOB = """
            WITH completed AS (
                UPDATE jobs SET done = true WHERE id = ? AND attempt = ? AND NOT done RETURNING id, amount
            )
            INSERT INTO ledger (job_id, amount) SELECT id, amount FROM completed""";

    private record Job(long id, long amount, int attempt) {}

    private JobQueue() {}

    public static void main(String[] arguments) throws IOException, InterruptedException {
        int port = Integer.parseInt(System.getenv("PORT"));
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
        server.createContext("/credits", JobQueue::handleCredit);
        server.start();
        runWorker();
    }

    private static void handleCredit(HttpExchange exchange) throws IOException {
        try (exchange) {
            String form = new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8);
            boolean isPost = exchange.getRequestMethod().equals("POST");
            exchange.sendResponseHeaders(isPost ? enqueueCredit(form) : 405, -1);
        }
    }

    /** Inserts the job in {@code form} unless its id exists, and returns the HTTP status. */
    private static int enqueueCredit(String form) {
        Matcher fields = CREDIT_FORM.matcher(form);
        if (!fields.matches()) {
            return 400;
        }
        try (Connection connection = DriverManager.getConnection(JDBC_URL)) {
            executeUpdate(connection, INSERT_JOB, Long.parseLong(fields.group(1)), Long.parseLong(fields.group(2)));
            return 202;
        } catch (SQLException error) {
            System.err.println("cannot enqueue job " + fields.group(1) + ": " + error);
            return 503;
        }
    }

    /** Processes jobs until the process exits, and reconnects after each database error. */
    private static void runWorker() throws InterruptedException {
        while (true) {
            try (Connection connection = DriverManager.getConnection(JDBC_URL)) {
                while (true) {
                    Job job = leaseJob(connection);
                    if (job != null) {
                        processJob(connection, job);
                    } else {
                        Thread.sleep(POLL_INTERVAL_MILLIS);
                    }
                }
            } catch (SQLException error) {
                System.err.println("cannot process jobs: " + error);
                Thread.sleep(POLL_INTERVAL_MILLIS);
            }
        }
    }

    /** Returns a newly leased job, or null if none is available. */
    private static Job leaseJob(Connection connection) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(LEASE_JOB);
                ResultSet row = statement.executeQuery()) {
            return row.next() ? new Job(row.getLong("id"), row.getLong("amount"), row.getInt("attempt")) : null;
        }
    }

    private static void processJob(Connection connection, Job job) throws SQLException {
        if (IS_FIXED) {
            executeUpdate(connection, COMPLETE_JOB, job.id(), job.attempt());
        } else {
            // BUG: after a failure between these statements, the lease expires and the job repeats.
            executeUpdate(connection, "INSERT INTO ledger (job_id, amount) VALUES (?, ?)", job.id(), job.amount());
            executeUpdate(connection, "UPDATE jobs SET done = true WHERE id = ?", job.id());
        }
    }

    private static void executeUpdate(Connection connection, String sql, long... parameters) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int index = 0; index < parameters.length; index++) {
                statement.setLong(index + 1, parameters[index]);
            }
            statement.executeUpdate();
        }
    }
}
