GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;

-- Called from cases.py.
CREATE FUNCTION initial(name STRING) RETURN upper(left(trim(name), 1)) || '.';
CREATE FUNCTION initials(first STRING, last STRING) RETURN concat_ws(' ', initial(first), initial(last));

-- Called from lookups.py. Inside a subquery, a column wins over a parameter of the same name.
CREATE FUNCTION is_entry(value STRING) RETURN EXISTS (SELECT 1 FROM entries WHERE word = value);
CREATE FUNCTION label_of(number INT) RETURN (SELECT max(label) FROM kinds WHERE rank = number);
CREATE FUNCTION in_namesakes(value STRING) RETURN EXISTS (SELECT 1 FROM namesakes WHERE t = value);
CREATE FUNCTION namesake_wins(s STRING, n INT) RETURN EXISTS (SELECT 1 FROM namesakes WHERE s = 'aaa' AND i = n);
CREATE FUNCTION parameter_by_its_full_name(s STRING)
  RETURN EXISTS (SELECT 1 FROM namesakes WHERE s = parameter_by_its_full_name.s);

CREATE USER ann;
CREATE USER `o'brien"\x@example.org`;
CREATE USER `Zoë`;
CREATE USER auditor;
CREATE USER nobody;
CREATE SERVICE PRINCIPAL etl;
CREATE GROUP eu WITH USER ann;
CREATE GROUP `r&d's \ lab` WITH USER `o'brien"\x@example.org`;
CREATE GROUP `ΟΔΟΣ` WITH USER `Zoë`;
CREATE GROUP staff WITH GROUP eu, GROUP `r&d's \ lab`, GROUP `ΟΔΟΣ`;
CREATE GROUP auditors WITH USER auditor;
ALTER USER ann SET ATTRIBUTES (regions = array('EU'), clearance = 1, team = 'eu');
ALTER USER `o'brien"\x@example.org` SET ATTRIBUTES (regions = array('it\'s', 'a\\b', '${x}'), clearance = 2, team = 'R&D\'s \\ Lab');
ALTER USER `Zoë` SET ATTRIBUTES (regions = array('Ελλάδα', 'EU'), clearance = 3, team = 'ΟΔΟΣ');

CREATE FUNCTION is_own(owner STRING) RETURN owner = current_user() OR is_account_group_member('auditors');
CREATE FUNCTION last_digits(value STRING, prefix STRING, count INT)
  RETURN IF(is_member('auditors'), value, prefix || right(value, count));
ALTER TABLE by_owner SET ROW FILTER is_own ON (owner);
ALTER TABLE by_owner ALTER COLUMN ssn SET MASK last_digits USING COLUMNS ('*\'\\-', 4);

CREATE FUNCTION in_team(team STRING) RETURN is_member(team);
CREATE FUNCTION owner_only(value STRING, owner STRING) RETURN CASE WHEN is_own(owner) THEN value ELSE 'not for ' || current_user() END;
ALTER TABLE by_team SET ROW FILTER in_team ON (team);
ALTER TABLE by_team ALTER COLUMN ssn SET MASK owner_only USING COLUMNS (owner);

CREATE FUNCTION at_most(level INT, most INT) RETURN level <= most;
CREATE FUNCTION is_open(open BOOLEAN) RETURN open;
CREATE FUNCTION redact(value STRING) RETURN '***';
ALTER SCHEMA tagged SET TAGS ('sensitive');
ALTER TABLE tagged.records ALTER COLUMN level SET TAGS ('kind' = 'level');
ALTER TABLE tagged.records ALTER COLUMN ssn SET TAGS ('pii' = 'it\'s é');
ALTER TABLE tagged.records ALTER COLUMN owner SET TAGS ('pii' = 'it\'s é');
ALTER TABLE tagged.records SET ROW FILTER is_open ON (open);
CREATE POLICY low_levels ON SCHEMA tagged ROW FILTER at_most TO staff EXCEPT `Zoë`
  FOR TABLES WHEN has_tag('sensitive') MATCH COLUMNS has_tag_value('kind', 'level') AS level USING COLUMNS (level, 2);
CREATE POLICY hide_pii ON CATALOG main COLUMN MASK redact TO `account users` EXCEPT auditors
  FOR TABLES MATCH COLUMNS has_tag_value('pii', 'it\'s é') AS col ON COLUMN col;

-- rules/ reads this tag, and governs by_region, by_clearance and nested.
ALTER TABLE by_region ALTER COLUMN ssn SET TAGS ('secret');

CREATE FUNCTION joined(value STRING, other STRING) RETURN left(value, 2) || '/' || other;
ALTER TABLE odd_names SET ROW FILTER at_most ON (`select`, 2);
ALTER TABLE odd_names ALTER COLUMN `a"b` SET MASK joined USING COLUMNS (`a``b`);
ALTER TABLE odd_names ALTER COLUMN `a.b` SET MASK joined USING COLUMNS (`it's a\b`);
ALTER TABLE odd_names ALTER COLUMN `größe 😀` SET MASK joined USING COLUMNS (`^a.*$`);
ALTER TABLE odd_names ALTER COLUMN `*` SET MASK initial;

ALTER TABLE variable_name ALTER COLUMN `${x}` SET MASK initial;

CREATE FUNCTION is_listed(region STRING)
  RETURN is_member('auditors') OR EXISTS (SELECT 1 FROM readers WHERE name = current_user() AND area = region);
ALTER TABLE by_lookup SET ROW FILTER is_listed ON (region);

-- A filter and two masks that each read a mapping table.
CREATE FUNCTION is_granted(level INT)
  RETURN level <= (SELECT max(`most level`) FROM tagged.Team_Grants WHERE is_member(team)) OR level IS NULL;
CREATE FUNCTION if_listed(value STRING, region STRING) RETURN IF(is_listed(region), value, '***');
CREATE FUNCTION level_label(value STRING, level INT) RETURN coalesce(label_of(level), left(value, 1));
ALTER TABLE by_grants SET ROW FILTER is_granted ON (level);
ALTER TABLE by_grants ALTER COLUMN ssn SET MASK if_listed USING COLUMNS (region);
ALTER TABLE by_grants ALTER COLUMN team SET MASK level_label USING COLUMNS (level);

-- The tag gives the mapping table a mask, which closes the table that reads it.
CREATE FUNCTION is_not_blocked(name STRING) RETURN NOT EXISTS (SELECT 1 FROM blocked WHERE owner = name);
ALTER TABLE by_masked_lookup SET ROW FILTER is_not_blocked ON (owner);
ALTER TABLE blocked ALTER COLUMN owner SET TAGS ('pii' = 'it\'s é');

-- Wasm functions that are attached themselves, one of them with a constant argument.
ALTER TABLE by_wasm SET ROW FILTER is_given ON (ssn);
ALTER TABLE by_wasm ALTER COLUMN owner SET MASK rotate USING COLUMNS (3);

CREATE FUNCTION thousands(value INT) RETURN value - value % 1000;
ALTER TABLE generated ALTER COLUMN salary SET TAGS ('pay');
CREATE POLICY round_pay ON SCHEMA default COLUMN MASK thousands TO `account users` EXCEPT auditors
  FOR TABLES MATCH COLUMNS has_tag('pay') AS col ON COLUMN col;

-- Only ann and the auditors may read it. The others reach it through views.
GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG private TO ann;
GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG private TO auditors;
CREATE FUNCTION own_levels(level INT) RETURN IF(is_member('eu'), level <= 2, level >= 2);
ALTER TABLE private.hr.payroll SET ROW FILTER own_levels ON (level);
ALTER TABLE private.hr.payroll ALTER COLUMN ssn SET TAGS ('abroad');
CREATE POLICY hide_abroad ON CATALOG private COLUMN MASK main.default.redact TO eu
  FOR TABLES MATCH COLUMNS has_tag('abroad') AS col ON COLUMN col;

DENY SELECT ON TABLE records TO staff;
