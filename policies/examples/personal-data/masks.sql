USE SCHEMA clinic.masks;

CREATE FUNCTION domain_only(email STRING) RETURNS STRING
RETURN '***@' || split_part(email, '@', 2);

CREATE FUNCTION year_only(born DATE) RETURNS DATE
RETURN make_date(year(born), 1, 1);

-- A tag policy, as in Unity Catalog. masks.cedar does the same kind of thing with rules.
CREATE POLICY emails ON CATALOG clinic
COLUMN MASK domain_only TO `account users` EXCEPT clinicians
FOR TABLES MATCH COLUMNS has_tag_value('pii', 'email') AS address ON COLUMN address;
