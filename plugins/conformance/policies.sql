GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;

-- Called from cases.py.
CREATE FUNCTION initial(name STRING) RETURN upper(left(trim(name), 1)) || '.';
CREATE FUNCTION initials(first STRING, last STRING) RETURN concat_ws(' ', initial(first), initial(last));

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

DENY SELECT ON TABLE records TO staff;
