CREATE USER hana;  CREATE USER emil;  CREATE USER ivan;
CREATE GROUP hr WITH USER hana;
CREATE GROUP eu WITH USER emil;

CREATE CATALOG acme;
CREATE SCHEMA acme.people;
USE acme.people;

CREATE TABLE staff (name STRING, region STRING, email STRING, salary INT);
INSERT INTO staff VALUES
  ('Ada',   'EU', 'ada@acme.example',    98000),
  ('Bruno', 'EU', 'bruno@acme.example',  71000),
  ('Chen',  'US', 'chen@acme.example',  120000),
  ('Dana',  'US', 'dana@acme.example',   86000);

-- HR sees every row. Others see the regions whose group they are in.
CREATE FUNCTION own_region(region STRING) RETURN is_member('hr') OR is_account_group_member(region);
ALTER TABLE staff SET ROW FILTER own_region ON (region);

-- Only HR sees addresses and salaries.
CREATE FUNCTION hide_address(email STRING) RETURN IF(is_member('hr'), email, regexp_replace(email, '^[^@]+', '***'));
CREATE FUNCTION hide_amount(amount INT) RETURN IF(is_member('hr'), amount, NULL);
ALTER TABLE staff ALTER COLUMN email SET MASK hide_address;
ALTER TABLE staff ALTER COLUMN salary SET MASK hide_amount;

GRANT USE CATALOG, USE SCHEMA ON CATALOG acme TO `account users`;
GRANT SELECT ON staff TO hr, eu;
