-- SQL files hold functions, CREATE POLICY, and ALTER TABLE … SET ROW FILTER or SET MASK.
CREATE FUNCTION main.default.domain_only(email STRING) RETURNS STRING
RETURN '***@' || split_part(email, '@', 2);
