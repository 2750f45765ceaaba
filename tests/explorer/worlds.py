"""Random small catalogs, in which each filter and each mask leaves a mark of its own on the rows."""

import random
from dataclasses import dataclass

USERS = ["u0", "u1", "u2", "u3"]
PEOPLE = [*USERS, "robot"]
GROUPS = ["g0", "g1", "g2"]
WORKSPACES = ["default", "w0", "w1"]
CATALOGS = ["c0", "c1"]
IDS = range(6)
# The filter `hide_N` hides the row N, and a view that asks who reads hides this one.
ASKED_ROW = 5


@dataclass
class Relation:
    kind: str
    name: str
    source: "Relation | None" = None
    asks_who_reads: bool = False

    def chain(self):
        return [self, *(self.source.chain() if self.source else [])]


class World:
    def __init__(self, seed):
        self.random, self.statements, self.relations = random.Random(seed), [], []
        self.seed = seed
        self.home = dict.fromkeys(CATALOGS, "default")
        for step in (self._people, self._tables, self._views, self._policies, self._grants, self._bindings):
            step()

    def _add(self, sql, chance=1.0):
        if self.random.random() < chance:
            self.statements.append(sql)

    def _anyone(self):
        return self.random.choice([*PEOPLE, *GROUPS])

    def _until(self):
        return self.random.choices(["", " UNTIL '2999-01-01'", " UNTIL '2001-01-01'"], [8, 1, 1])[0]

    def _exempt(self):
        group, user = self.random.choice(GROUPS), self.random.choice(PEOPLE)
        return self.random.choice([f"is_member('{group}')", f"NOT is_member('{group}')", f"current_user() = '{user}'"])

    def _people(self):
        members = [*(f"USER {user}" for user in USERS), "SERVICE PRINCIPAL robot"]
        self.statements += [f"CREATE {member}" for member in members]
        for group in GROUPS:
            self._add(f"CREATE GROUP {group}")
            for member in members:
                self._add(f"ALTER GROUP {group} ADD {member}{self._until()}", 0.4)
            members.append(f"GROUP {group}")
        for workspace in WORKSPACES[1:]:
            self._add(f"CREATE WORKSPACE {workspace}")
            for member in members:
                self._add(f"ALTER WORKSPACE {workspace} ADD {member}", 0.5)
        self._add(f"ALTER USER {self.random.choice(USERS)} DEACTIVATE", 0.3)

    def _tables(self):
        for number, catalog in enumerate(CATALOGS):
            name = f"{catalog}.default.t{number}"
            self._add(f"CREATE CATALOG {catalog}")
            self._add(f"CREATE TABLE {name} AS SELECT id, 'raw' AS a, 'raw' AS b FROM range({len(IDS)})")
            self.relations.append(Relation("table", name))

    def _views(self):
        for number in range(4):
            name, source = f"{self.random.choice(CATALOGS)}.default.v{number}", self.random.choice(self.relations[-3:])
            view = Relation("view", name, source, self.random.random() < 0.25)
            where = f" WHERE {self._exempt()} OR id <> {ASKED_ROW}" if view.asks_who_reads else ""
            self._add(f"CREATE VIEW {name} AS SELECT id, a, b FROM {source.name}{where}")
            self.relations.append(view)

    def _policies(self):
        for number, catalog in enumerate(CATALOGS):
            table, schema, tagged = f"{catalog}.default.t{number}", f"{catalog}.default", number + 2
            self._add(f"CREATE FUNCTION {schema}.hide_{number}(id BIGINT) RETURN {self._exempt()} OR id <> {number}")
            self._add(f"ALTER TABLE {table} SET ROW FILTER {schema}.hide_{number} ON (id)", 0.7)
            self._add(f"CREATE FUNCTION {schema}.blank(a STRING) RETURN IF({self._exempt()}, a, 'masked')")
            self._add(f"ALTER TABLE {table} ALTER COLUMN a SET MASK {schema}.blank", 0.7)
            self._add(f"CREATE FUNCTION {schema}.hide_{tagged}(id BIGINT) RETURN id <> {tagged}")
            self._add(f"CREATE FUNCTION {schema}.redact(b STRING) RETURN 'masked'")
            self._add(
                f"CREATE POLICY hide_{tagged} ON CATALOG {catalog} ROW FILTER {schema}.hide_{tagged} "
                f"TO {self._anyone()} FOR TABLES MATCH COLUMNS has_tag('key') AS id USING COLUMNS (id)"
            )
            self._add(
                f"CREATE POLICY redact ON CATALOG {catalog} COLUMN MASK {schema}.redact TO `account users` "
                f"EXCEPT {self._anyone()} FOR TABLES MATCH COLUMNS has_tag('secret') AS b ON COLUMN b"
            )
        for relation in self.relations:
            self._add(f"ALTER {relation.kind} {relation.name} ALTER COLUMN id SET TAGS ('key')", 0.3)
            self._add(f"ALTER {relation.kind} {relation.name} ALTER COLUMN b SET TAGS ('secret')", 0.25)

    def _grants(self):
        for catalog in CATALOGS:
            for principal in [*PEOPLE, *GROUPS]:
                self._add(f"GRANT USE CATALOG, USE SCHEMA ON CATALOG {catalog} TO {principal}{self._until()}", 0.8)
            self._add(f"GRANT SELECT ON SCHEMA {catalog}.default TO {self._anyone()}", 0.4)
            self._add(f"DENY USE SCHEMA ON SCHEMA {catalog}.default TO {self.random.choice(PEOPLE)}", 0.2)
        for relation in self.relations:
            on, owner = f"{relation.kind} {relation.name}", self.random.choice(["admin", *PEOPLE, *GROUPS])
            self._add(f"ALTER {on} OWNER TO {owner}")
            if relation.source:
                source = relation.source
                self._add(f"GRANT USE CATALOG, USE SCHEMA ON CATALOG {source.name.split('.')[0]} TO {owner}", 0.9)
                self._add(f"GRANT SELECT ON {source.kind} {source.name} TO {owner}", 0.9)
            for _ in range(3):
                self._add(f"GRANT SELECT ON {on} TO {self._anyone()}{self._until()}", 0.7)
            self._add(f"DENY SELECT ON {on} TO {self._anyone()}{self._until()}", 0.25)

    def _bindings(self):
        """`home` is a workspace from which each catalog can still be managed."""
        for catalog in CATALOGS:
            for index, workspace in enumerate(self.random.sample(WORKSPACES, self.random.choice([0, 0, 0, 1, 2, 2]))):
                read_only = " READ ONLY" if index and self.random.random() < 0.5 else ""
                self._add(f"ALTER CATALOG {catalog} BIND WORKSPACE {workspace}{read_only}")
                if index == 0:
                    self.home[catalog] = workspace
