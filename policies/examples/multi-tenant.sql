CREATE CATALOG saas;
CREATE SCHEMA saas.app;
CREATE TABLE saas.app.invoices (id INT, tenant STRING, total DECIMAL(10, 2)) PARTITIONED BY (tenant);
INSERT INTO saas.app.invoices VALUES (1, 'acme', 120.50), (2, 'globex', 80), (3, NULL, 15);
CREATE TABLE saas.app.plans (name STRING, price INT);
INSERT INTO saas.app.plans VALUES ('basic', 10);
