//! Builds queries whose rows do not depend on the order in which an engine reads or joins them.

use crate::expressions::{Generator, Scope};
use crate::grammar::Family::{self, *};
use crate::grammar::{NUMBERS, ORDERED};
use crate::tree::{Node, Sort, words};

const JOINS: [&str; 9] =
    ["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "LEFT SEMI JOIN", "LEFT ANTI JOIN"];
const DIRECTIONS: [&str; 5] = ["", "", " DESC", " NULLS LAST", " DESC NULLS FIRST"];

fn select_list(values: impl IntoIterator<Item = Node>) -> Node {
    Node::list(values.into_iter().enumerate().map(|(position, value)| words![value, format!(" AS c{position}")]))
}

fn as_query(families: &[Family], text: Node) -> Node {
    Node::new(Sort::Query(families.to_vec()), vec![text])
}

impl Generator {
    /// Its columns are `c0`, `c1` and so on.
    pub(crate) fn query_case(&mut self) -> Node {
        (self.may_fail, self.subqueries, self.aliases) = (false, self.pick(&[0, 0, 1, 2]), 0);
        let (families, depth) = (self.families(), self.pick(&[0, 1, 1, 2]));
        self.query(&families, depth)
    }

    fn families(&mut self) -> Vec<Family> {
        (0..self.rng.u8(1..=3))
            .map(|position| if position == 0 && self.rng.bool() { Int } else { self.pick(&ORDERED) })
            .collect()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    fn query(&mut self, families: &[Family], depth: u8) -> Node {
        let text = match self.rng.u8(..12) {
            0..3 => self.aggregate(families, depth),
            3..5 => self.window(families),
            5..7 if depth > 0 => {
                let others: Vec<_> = families.iter().map(|family| self.pick(&family.narrower())).collect();
                let operator = self.pick(&[
                    ") UNION ALL (",
                    ") UNION (",
                    ") INTERSECT (",
                    ") EXCEPT (",
                    ") INTERSECT ALL (",
                    ") EXCEPT ALL (",
                ]);
                let mut sides = [self.query(families, depth - 1), self.query(&others, depth - 1)];
                self.rng.shuffle(&mut sides);
                let [left, right] = sides;
                words!["(", left, operator, right, ")"]
            }
            7 if depth > 0 => {
                let keys = Node::list((0..families.len()).map(|n| words![format!("c{n}"), self.pick(&DIRECTIONS)]));
                let limit = self.pick(&[" LIMIT 1", " LIMIT 3", " LIMIT 2 OFFSET 1", " LIMIT 0"]);
                words!["SELECT * FROM (", self.query(families, depth - 1), ") ORDER BY ", keys, limit]
            }
            8 if depth > 0 => self.reshaped(families, depth),
            _ => {
                let (from, scope) = self.joins(depth);
                let values =
                    select_list(families.iter().map(|family| self.value(*family, &scope, 1)).collect::<Vec<_>>());
                words![
                    self.pick(&["SELECT ", "SELECT ", "SELECT DISTINCT "]),
                    values,
                    " FROM ",
                    from,
                    self.maybe(" WHERE ", &scope)
                ]
            }
        };
        as_query(families, text)
    }

    /// Generators, pivots, pipes and lateral aliases, over another query.
    fn reshaped(&mut self, families: &[Family], depth: u8) -> Node {
        let (rows, first) = (self.query(families, depth - 1), families[0]);
        let rest: String = (1..families.len()).map(|n| format!(", c{n}")).collect();
        let scope = Scope {
            columns: families.iter().enumerate().map(|(n, family)| (format!("g.c{n}"), *family)).collect(),
            tables: Vec::new(),
        };
        let subqueries = std::mem::take(&mut self.subqueries);
        let (test, other) = (self.compound(Bool, &scope, 1), self.value(first, &scope, 1));
        self.subqueries = subqueries;
        match self.rng.u8(..6) {
            0 => {
                let view = self.pick(&[") g LATERAL VIEW explode(IF(", ") g LATERAL VIEW OUTER explode(IF("]);
                words![
                    format!("SELECT e AS c0{rest} FROM ("),
                    rows,
                    view,
                    test,
                    ", array(c0, ",
                    other,
                    "), NULL)) x AS e"
                ]
            }
            1 => words![
                format!("SELECT x.col AS c0{rest} FROM ("),
                rows,
                ") g, LATERAL posexplode(array(c0, ",
                other,
                ")) x WHERE pos = 0 OR ",
                test
            ],
            2 => words![
                format!("SELECT coalesce(yes, no) AS c0{rest} FROM (SELECT *, "),
                test,
                " AS pick FROM (",
                rows,
                ") g) PIVOT (max(c0) FOR pick IN (true AS yes, false AS no))"
            ],
            3 => words![
                format!("SELECT v AS c0{rest} FROM (SELECT *, IF("),
                test,
                ", c0, NULL) AS o FROM (",
                rows,
                self.pick(&[") g) UNPIVOT (v FOR n IN (c0, o))", ") g) UNPIVOT INCLUDE NULLS (v FOR n IN (c0, o))"])
            ],
            4 => words!["FROM (", rows, ") g |> WHERE ", test, format!(" |> EXTEND c0 AS e |> SELECT e AS c0{rest}")],
            _ => words![
                format!("SELECT e AS c0{rest} FROM (SELECT *, "),
                test,
                " AS pick, IF(pick, c0, ",
                other,
                ") AS e FROM (",
                rows,
                ") g)"
            ],
        }
    }

    fn maybe(&mut self, clause: &str, scope: &Scope) -> Node {
        if self.rng.bool() { words![clause, self.compound(Bool, scope, 2)] } else { "".into() }
    }

    fn table(&mut self) -> (Node, Scope) {
        let alias = self.alias();
        (format!("{} {alias}", self.pick(&["t", "u"])).into(), Scope::of_table(&alias))
    }

    fn relation(&mut self, depth: u8) -> (Node, Scope) {
        if depth == 0 || self.rng.bool() {
            return self.table();
        }
        let (families, alias) = (self.families(), self.alias());
        let columns = families.iter().enumerate().map(|(position, family)| (format!("{alias}.c{position}"), *family));
        let scope = Scope { columns: columns.collect(), tables: Vec::new() };
        (words!["(", self.query(&families, depth - 1), format!(") {alias}")], scope)
    }

    fn joins(&mut self, depth: u8) -> (Node, Scope) {
        let (mut from, mut scope) = self.relation(depth);
        for _ in 0..self.pick(&[0, 0, 1, 1, 2]) {
            let (kind, (other, right)) = (self.pick(&JOINS), self.relation(depth));
            from = if self.one_in(12) {
                words![from, " CROSS JOIN ", other]
            } else {
                let subqueries = std::mem::take(&mut self.subqueries);
                let on = self.link(&scope, &right, false);
                self.subqueries = subqueries;
                words![from, format!(" {kind} "), other, " ON ", on]
            };
            if !kind.contains("SEMI") && !kind.contains("ANTI") {
                scope = scope.with(&right);
            }
        }
        (from, scope)
    }

    /// A condition that relates the rows of two sides.
    fn link(&mut self, left: &Scope, right: &Scope, is_equality: bool) -> Node {
        let family = if self.rng.bool() { Int } else { self.pick(&right.columns).1 };
        let family = if family == Map { Text } else { family };
        let operator =
            if is_equality { " = " } else { self.pick(&[" = ", " = ", " = ", " <=> ", " <=> ", " < ", " <> "]) };
        let (kin, name) = (self.pick(&family.kin()), self.pick(&["k", "k", "r"]));
        let key = match self.rng.choice(&left.tables).zip(self.rng.choice(&right.tables)) {
            Some((one, other)) if self.rng.bool() => format!("{one}.{name}{operator}{other}.{name}").into(),
            _ => words![self.column(kin, left), operator, self.column(family, right)],
        };
        let text = match self.rng.u8(..8) {
            0 => words![key, " AND ", self.link(left, right, is_equality)],
            1 => words![key, " AND ", self.compound(Bool, right, 1)],
            2 if !is_equality => words![key, self.pick(&[" AND ", " OR "]), self.compound(Bool, &left.with(right), 1)],
            _ => key,
        };
        Node::new(Sort::Value(Bool), vec!["(".into(), text, ")".into()])
    }

    fn aggregate(&mut self, families: &[Family], depth: u8) -> Node {
        let (from, scope) = self.joins(depth);
        let (condition, subqueries) = (self.maybe(" WHERE ", &scope), std::mem::take(&mut self.subqueries));
        let (mut keys, mut values) = (Vec::<Node>::new(), Vec::new());
        for family in families {
            let key = self.column(*family, &scope);
            let is_column = scope.columns.iter().any(|(name, _)| *name == key.to_string());
            if is_column && self.one_in(3) && keys.iter().all(|other| other.to_string() != key.to_string()) {
                keys.push(key.to_string().into());
                values.push(key.to_string().into());
            } else {
                values.push(self.aggregate_call(*family, &scope, false));
            }
        }
        if let Some(table) = self.rng.choice(&scope.tables).filter(|_| self.rng.bool()) {
            let key = format!("{table}.{}", self.pick(&["b", "k", "r"]));
            keys.extend(keys.iter().all(|other| other.to_string() != key).then(|| key.into()));
        }
        let grouping = match self.rng.u8(..8) {
            _ if keys.is_empty() => "".into(),
            0 => words![self.pick(&[" GROUP BY ROLLUP(", " GROUP BY CUBE("]), Node::list(keys), ")"],
            _ => words![" GROUP BY ", Node::list(keys)],
        };
        self.subqueries = subqueries;
        let having = self.pick(&["", "", "", " HAVING count(*) > 1", " HAVING count(*) = 0"]);
        words!["SELECT ", select_list(values), " FROM ", from, condition, grouping, having]
    }

    fn aggregate_call(&mut self, family: Family, scope: &Scope, is_window: bool) -> Node {
        let (any, number) = (self.pick(&ORDERED), self.pick(&NUMBERS));
        let distinct = if !is_window && self.one_in(4) { "DISTINCT " } else { "" };
        let call = match (family, self.rng.u8(..6)) {
            (Int, 0) => "count(*)".into(),
            (Int, 1) => words!["count(", distinct, self.value(any, scope, 1), ")"],
            (Int, 2) => words!["sum(", distinct, self.value(Int, scope, 1), " % 100000)"],
            (Int, 3) => words![self.pick(&["bit_and(", "bit_or(", "bit_xor("]), self.column(Int, scope), ")"],
            (Dec, 0..4) => words![self.pick(&["sum(", "avg("]), distinct, self.column(Dec, scope), ")"],
            // The order of its rows could make a sum of larger ones overflow, or not.
            (Float, 0..3) => words![self.pick(&["sum(", "avg("]), distinct, self.column(Float, scope), " / 64)"],
            (Float, 3) if !is_window => words!["median(", self.column(number, scope), " / 2D)"],
            (Float, 4) => {
                words![self.pick(&["avg(", "stddev(", "var_pop(", "variance("]), self.column(Int, scope), " % 10)"]
            }
            (Bool, 0..3) => words![self.pick(&["bool_and(", "bool_or("]), self.value(Bool, scope, 1), ")"],
            (Array, 0..3) if !is_window => {
                let collect = self.pick(&["sort_array(collect_list(", "sort_array(collect_set("]);
                return words![collect, self.column(Int, scope), "))"];
            }
            // Of 0.0 and -0.0, an engine may keep either, and a cast to a string would tell which.
            (Float, _) => words![self.pick(&["min(", "max("]), self.value(family, scope, 1), " + 0F)"],
            (Floats, _) => {
                words![self.pick(&["min(", "max("]), "transform(", self.value(family, scope, 1), ", e -> e + 0D))"]
            }
            _ => words![self.pick(&["min(", "max("]), self.value(family, scope, 1), ")"],
        };
        if !is_window && self.one_in(6) {
            words![call, " FILTER (WHERE ", self.compound(Bool, scope, 1), ")"]
        } else {
            call
        }
    }

    fn window(&mut self, families: &[Family]) -> Node {
        let (table, scope) = self.table();
        let (condition, subqueries) = (self.maybe(" WHERE ", &scope), std::mem::take(&mut self.subqueries));
        let values: Vec<_> = families.iter().map(|family| self.window_call(*family, &scope)).collect();
        self.subqueries = subqueries;
        words!["SELECT ", select_list(values), " FROM ", table, condition]
    }

    fn window_call(&mut self, family: Family, scope: &Scope) -> Node {
        let (table, key, part) = (self.pick(&scope.tables), self.pick(&ORDERED), self.pick(&ORDERED));
        let partition = match self.rng.u8(..4) {
            0 => words!["PARTITION BY ", self.column(part, scope), " "],
            1 => format!("PARTITION BY {table}.k ").into(),
            _ => "".into(),
        };
        let by_key = words!["ORDER BY ", self.column(key, scope), self.pick(&DIRECTIONS)];
        let by_row = words![by_key.clone(), format!(", {table}.id")];
        let frame = |generator: &mut Self, unit| {
            let start =
                generator.pick(&["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING"]);
            let ends = ["UNBOUNDED FOLLOWING", "2 FOLLOWING", "1 FOLLOWING", "CURRENT ROW", "1 PRECEDING"];
            let allowed = if start.ends_with("PRECEDING") {
                5
            } else if start == "CURRENT ROW" {
                4
            } else {
                3
            };
            format!(" {unit} BETWEEN {start} AND {}", generator.pick(&ends[..allowed]))
        };
        let (value, nulls) = (self.value(family, scope, 1), self.pick(&["", "", " IGNORE NULLS"]));
        let (call, order) = match (family, self.rng.u8(..12)) {
            (Int, 0) => (self.pick(&["rank()", "dense_rank()"]).into(), by_key),
            (Int, 1) => (self.pick(&["row_number()", "ntile(3)", "ntile(5)"]).into(), by_row),
            (Float, 0) => (self.pick(&["percent_rank()", "cume_dist()"]).into(), by_key),
            (_, 0..2) => return value,
            (_, 2..4) => {
                let offset = self.pick(&["", ", 2", ", 0", ", -1"]);
                let otherwise =
                    if !offset.is_empty() && self.rng.bool() { words![", ", self.constant(family)] } else { "".into() };
                // Spark casts no array or struct to the value's type.
                let otherwise = if matches!(family, Array | Floats | Struct | Map) { "".into() } else { otherwise };
                (words![self.pick(&["lag(", "lead("]), value, offset, otherwise, ")", nulls], by_row)
            }
            (_, 4..6) => {
                let (name, position) = self.pick(&[("first_value(", ""), ("last_value(", ""), ("nth_value(", ", 2")]);
                (words![name, value, position, ")", nulls], words![by_row, frame(self, "ROWS")])
            }
            (_, 6) => (self.aggregate_call(family, scope, true), if self.rng.bool() { by_key } else { "".into() }),
            (_, 7) => {
                let key = format!("ORDER BY {table}.{}{}", self.pick(&["k", "p", "d"]), self.pick(&DIRECTIONS));
                (self.aggregate_call(family, scope, true), words![key, frame(self, "RANGE")])
            }
            _ => (self.aggregate_call(family, scope, true), words![by_row, frame(self, "ROWS")]),
        };
        words![call, " OVER (", partition, order, ")"]
    }

    /// For `EXISTS`, or with a family for `IN`. Most refer to the outer row.
    pub(crate) fn subquery(&mut self, family: Option<Family>, outer: &Scope) -> Node {
        let family = family.map_or(Int, |family| self.pick(&family.kin()));
        if self.one_in(4) {
            return self.query(&[family], 1);
        }
        let text = match self.rng.u8(..8) {
            0 => return self.one_row(family, outer),
            // The reference lies below a join.
            1 => {
                let ((table, inner), (other, right), alias) = (self.table(), self.relation(2), self.alias());
                let scope = Scope::of_table(&alias);
                let linked =
                    words!["(SELECT * FROM ", table, " WHERE ", self.link(outer, &inner, false), format!(") {alias}")];
                let (kind, on) = (self.pick(&[" JOIN ", " LEFT JOIN "]), self.link(&scope, &right, true));
                words![
                    "SELECT ",
                    self.column(family, &scope.with(&right)),
                    " AS c0 FROM ",
                    linked,
                    kind,
                    other,
                    " ON ",
                    on
                ]
            }
            _ => {
                let depth = self.pick(&[0, 0, 0, 1]);
                let (from, scope) = if self.one_in(3) { self.joins(depth) } else { self.relation(depth) };
                let select = self.pick(&["SELECT ", "SELECT ", "SELECT DISTINCT "]);
                words![
                    select,
                    self.value(family, &scope, 1),
                    " AS c0 FROM ",
                    from,
                    " WHERE ",
                    self.link(outer, &scope, false)
                ]
            }
        };
        as_query(&[family], text)
    }

    pub(crate) fn scalar_subquery(&mut self, family: Family, outer: &Scope) -> Node {
        words!["(", self.one_row(family, outer), ")"]
    }

    fn one_row(&mut self, family: Family, outer: &Scope) -> Node {
        let (table, scope) = self.table();
        if self.one_in(4) {
            let (value, link) = (self.column(family, &scope), self.link(outer, &scope, false));
            let last = format!(" ORDER BY {}.id{} LIMIT 1", scope.tables[0], self.pick(&DIRECTIONS));
            return as_query(&[family], words!["SELECT ", value, " AS c0 FROM ", table, " WHERE ", link, last]);
        }
        let is_equality = self.rng.bool();
        let condition = if self.one_in(4) {
            self.maybe(" WHERE ", &scope)
        } else {
            words![" WHERE ", self.link(outer, &scope, is_equality)]
        };
        let subqueries = std::mem::take(&mut self.subqueries);
        let (call, having) =
            (self.aggregate_call(family, &scope, false), self.pick(&["", "", "", " HAVING count(*) <> 1"]));
        self.subqueries = subqueries;
        as_query(&[family], words!["SELECT ", call, " AS c0 FROM ", table, condition, having])
    }
}
