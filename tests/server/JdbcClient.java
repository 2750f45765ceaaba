import java.math.BigDecimal;
import java.sql.*;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;

/** Prints name=outcome for each use of the JDBC driver. test_postgres_tools.py holds what is expected. */
public class JdbcClient {
    /** From the fifth run, the driver names the statement and asks for binary rows. */
    static final int RUNS = 8;
    static String url;

    interface Use {
        Object on(Connection connection) throws SQLException;
    }

    interface Binding {
        void set(PreparedStatement statement) throws SQLException;
    }

    public static void main(String[] arguments) {
        url = arguments[0];
        asAnn("catalogs", c -> rows(c.getMetaData().getCatalogs(), "TABLE_CAT"));
        asAnn("schemas", c -> rows(c.getMetaData().getSchemas(), "TABLE_SCHEM"));
        asAnn("tables", c -> rows(c.getMetaData().getTables(null, null, "%", null),
                "TABLE_SCHEM", "TABLE_NAME", "TABLE_TYPE", "REMARKS"));
        asAnn("columns", c -> rows(c.getMetaData().getColumns(null, "default", "orders", "%"),
                "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE"));
        asAnn("decimalColumn", c -> rows(c.getMetaData().getColumns(null, null, "orders", "price"),
                "COLUMN_SIZE", "DECIMAL_DIGITS"));
        asAnn("hiddenColumns", c -> rows(c.getMetaData().getColumns(null, null, "hidden%", "%"), "COLUMN_NAME"));
        asAnn("primaryKeys", c -> rows(c.getMetaData().getPrimaryKeys(null, "default", "orders"), "COLUMN_NAME"));
        asAnn("importedKeys", c -> rows(c.getMetaData().getImportedKeys(null, "default", "orders"), "FK_NAME"));
        asAnn("indexes", c -> rows(c.getMetaData().getIndexInfo(null, "default", "orders", false, true), "INDEX_NAME"));
        asAnn("resultMetadata", c -> {
            ResultSetMetaData m = c.prepareStatement("SELECT id, price FROM orders WHERE id = ? LIMIT ?").getMetaData();
            return String.format("%s %s, %s %s %d %d", m.getColumnName(1), m.getColumnTypeName(1),
                    m.getColumnName(2), m.getColumnTypeName(2), m.getPrecision(2), m.getScale(2));
        });
        asAnn("nested", c -> rows(c.createStatement().executeQuery("SELECT * FROM orders"), "tags", "extra"));
        asAnn("denial", c -> state(c.createStatement(), "SELECT * FROM hidden_table"));
        asAnn("timeout", c -> {
            Statement statement = c.createStatement();
            statement.setQueryTimeout(1);
            return state(statement, "SELECT max(id % 7) FROM range(1000000000000000)");
        });
        asAnn("fetchSize", JdbcClient::fetchSize);
        asAnn("preparedToken", c -> {
            PreparedStatement statement = c.prepareStatement("CREATE TOKEN");
            statement.getMetaData();
            Set<String> starts = new LinkedHashSet<>();
            for (int run = 0; run < RUNS; run++) {
                starts.add(rows(statement.executeQuery(), "token").get(0).substring(0, 4));
            }
            return starts;
        });

        Timestamp moment = Timestamp.valueOf("2024-01-02 03:04:05.678901");
        roundTrip("integers", "BIGINT", s -> s.setLong(1, Long.MIN_VALUE));
        roundTrip("texts", "STRING", s -> s.setString(1, "it's \\ ?"));
        roundTrip("dates", "DATE", s -> s.setDate(1, Date.valueOf("2024-01-02")));
        roundTrip("timestamps", "TIMESTAMP", s -> s.setTimestamp(1, moment));
        roundTrip("localTimestamps", "TIMESTAMP_NTZ", s -> s.setTimestamp(1, moment));
        roundTrip("localDates", "DATE", s -> s.setObject(1, LocalDate.of(2024, 1, 2)));
        roundTrip("offsetTimestamps", "TIMESTAMPTZ",
                s -> s.setObject(1, OffsetDateTime.parse("2024-01-02T05:04:05+02:00")));
        roundTrip("decimals", "DECIMAL(8, 2)", s -> s.setBigDecimal(1, new BigDecimal("-12345.60")));
        roundTrip("wideDecimals", "DECIMAL(38, 10)",
                s -> s.setBigDecimal(1, new BigDecimal("1234567890123456789012345678.0123456789")));
        asAdmin("batch", JdbcClient::batch);
        asAdmin("changedColumn", JdbcClient::changedColumn);
    }

    static void asAnn(String name, Use use) {
        report(name, "main", "ann", use);
    }

    static void asAdmin(String name, Use use) {
        report(name, "scratch", "admin", use);
    }

    static void report(String name, String database, String user, Use use) {
        Object outcome;
        String token = System.getenv(user.toUpperCase());
        try (Connection connection = DriverManager.getConnection(url + database, user, token)) {
            outcome = use.on(connection);
        } catch (SQLException | RuntimeException | AssertionError error) {
            outcome = error;
        }
        System.out.println(name + "=" + outcome.toString().replace('\n', ' '));
    }

    static List<String> rows(ResultSet result, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (result.next()) {
            List<String> cells = new ArrayList<>();
            for (String column : columns) {
                cells.add(String.valueOf(result.getObject(column)));
            }
            rows.add(String.join(" ", cells));
        }
        return rows;
    }

    static String state(Statement statement, String sql) {
        try {
            return "no error: " + statement.execute(sql);
        } catch (SQLException error) {
            return error.getSQLState();
        }
    }

    /** Stores a value, and then reads it and compares it with the same parameter. Gives the distinct answers. */
    static void roundTrip(String name, String type, Binding binding) {
        asAdmin(name, connection -> {
            connection.createStatement().execute("CREATE TABLE " + name + " (v " + type + ")");
            PreparedStatement insert = connection.prepareStatement("INSERT INTO " + name + " VALUES (?)");
            binding.set(insert);
            insert.executeUpdate();
            PreparedStatement select = connection.prepareStatement("SELECT v, v = ? AS same FROM " + name);
            Set<String> answers = new LinkedHashSet<>();
            for (int run = 0; run < RUNS; run++) {
                binding.set(select);
                answers.addAll(rows(select.executeQuery(), "v", "same"));
            }
            return answers;
        });
    }

    static Object batch(Connection connection) throws SQLException {
        connection.createStatement().execute("CREATE TABLE batched (n INT, day DATE)");
        connection.setAutoCommit(false);
        PreparedStatement insert = connection.prepareStatement("INSERT INTO batched VALUES (?, ?)");
        for (int n = 1; n <= 3; n++) {
            insert.setInt(1, n);
            insert.setNull(2, Types.DATE);
            insert.addBatch();
        }
        String counts = Arrays.toString(insert.executeBatch());
        connection.commit();
        ResultSet totals = connection.createStatement().executeQuery("SELECT count(*) AS c, sum(n) AS s FROM batched");
        return counts + " " + rows(totals, "c", "s");
    }

    /** The result has no end, so only pages can give its start. Another statement runs between two of them. */
    static Object fetchSize(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        Statement statement = connection.createStatement();
        statement.setFetchSize(700);
        ResultSet result = statement.executeQuery("SELECT id FROM range(1000000000000000)");
        long sum = 0;
        for (int row = 0; row < 10_000 && result.next(); row++) {
            sum += result.getLong(1);
            if (row == 1_000) {
                connection.createStatement().execute("SELECT 1");
            }
        }
        connection.commit();
        return sum;
    }

    /** The driver remembers a statement's columns. It asks again only after PostgreSQL's error for a changed plan. */
    static Object changedColumn(Connection connection) throws SQLException {
        connection.createStatement().execute("CREATE TABLE changing AS SELECT 1 AS v");
        PreparedStatement select = connection.prepareStatement("SELECT v FROM changing");
        for (int run = 0; run < RUNS; run++) {
            rows(select.executeQuery(), "v");
        }
        connection.createStatement().execute("CREATE OR REPLACE TABLE changing AS SELECT CAST(1.5 AS FLOAT) AS v");
        return rows(select.executeQuery(), "v").get(0);
    }
}
