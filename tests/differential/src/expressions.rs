//! Builds typed expressions from the grammar.

use fastrand::Rng;

use crate::grammar::{Family, NUMBERS, ORDERED};
use crate::tables::COLUMNS;
use crate::tree::{Node, Sort};

/// The alias of the row that a generated value or condition reads.
pub(crate) const ROW: &str = "t0";

/// The columns that an expression can name.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) columns: Vec<(String, Family)>,
    /// The aliases of whole tables among them.
    pub(crate) tables: Vec<String>,
}

impl Scope {
    pub(crate) fn of_table(alias: &str) -> Self {
        let columns = COLUMNS.iter().map(|column| (format!("{alias}.{}", column.name), column.family));
        Self { columns: columns.collect(), tables: vec![alias.to_owned()] }
    }

    pub(crate) fn with(&self, other: &Self) -> Self {
        Self { columns: [&*self.columns, &other.columns].concat(), tables: [&*self.tables, &other.tables].concat() }
    }
}

pub(crate) struct Generator {
    pub(crate) rng: Rng,
    /// Whether it uses the lines that can fail.
    pub(crate) may_fail: bool,
    /// How many more subqueries the case may have.
    pub(crate) subqueries: u8,
    pub(crate) aliases: usize,
    pub(crate) is_for_spark: bool,
}

impl Generator {
    pub(crate) fn new(rng: Rng) -> Self {
        Self { rng, may_fail: false, subqueries: 0, aliases: 0, is_for_spark: false }
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    pub(crate) fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    /// A case over the row [`ROW`]. Without a family, it has any.
    pub(crate) fn case(&mut self, family: Option<Family>, may_fail: bool, subqueries: u8) -> Node {
        (self.may_fail, self.subqueries, self.aliases) = (may_fail, subqueries, 0);
        let family = family.unwrap_or_else(|| if self.one_in(4) { Family::Bool } else { self.pick(&ORDERED) });
        let depth = self.rng.u8(1..=3);
        self.compound(family, &Scope::of_table(ROW), depth)
    }

    pub(crate) fn value(&mut self, family: Family, scope: &Scope, depth: u8) -> Node {
        match self.rng.u8(..10) {
            0..5 if depth > 0 => self.compound(family, scope, depth),
            9 => self.constant(family),
            _ => self.column(family, scope),
        }
    }

    pub(crate) fn constant(&mut self, family: Family) -> Node {
        let null = format!("CAST(NULL AS {})", family.sql_type());
        Node::leaf(Sort::Value(family), if self.one_in(12) { &null } else { self.pick(family.constants()) })
    }

    pub(crate) fn column(&mut self, family: Family, scope: &Scope) -> Node {
        let columns: Vec<_> = scope.columns.iter().filter(|(_, of)| *of == family).collect();
        match self.rng.choice(columns) {
            Some((name, _)) => Node::leaf(Sort::Value(family), name),
            None => self.constant(family),
        }
    }

    pub(crate) fn compound(&mut self, family: Family, scope: &Scope, depth: u8) -> Node {
        let (own, shared) = family.lines();
        let is_subquery = |line: &str| ["{rows}", "{values}", "{scalar}"].iter().any(|hole| line.contains(hole));
        // Where a case may have subqueries, they are wanted.
        let wants_subquery = self.subqueries > 0 && family != Family::Map && self.one_in(3);
        let lines = if wants_subquery {
            [own, &shared].concat()
        } else if self.one_in(5) {
            shared
        } else {
            own.to_vec()
        };
        let is_usable = |line: &&str| {
            is_subquery(line) == wants_subquery
                && (self.may_fail || !line.starts_with('!'))
                && (!scope.tables.is_empty() || !line.contains('§'))
        };
        let line = self.pick(&lines.into_iter().filter(is_usable).collect::<Vec<_>>());
        self.subqueries -= u8::from(wants_subquery);
        let (same, table) = (self.pick(&ORDERED), self.rng.choice(&scope.tables).cloned().unwrap_or_default());
        let mut parts = Vec::new();
        for (position, piece) in line.trim_start_matches('!').replace('§', &table).split(['{', '}']).enumerate() {
            parts.push(if position % 2 == 0 { piece.into() } else { self.hole(piece, family, same, scope, depth - 1) });
        }
        // Outside the top of a WHERE clause, Spark gives false where SQL's IN is unknown.
        if self.is_for_spark && line.contains("{values}") && depth < 2 {
            parts = [vec!["coalesce(".into()], parts, vec![", false)".into()]].concat();
        }
        Node::new(Sort::Value(family), parts)
    }

    fn hole(&mut self, hole: &str, own: Family, same: Family, scope: &Scope, depth: u8) -> Node {
        let family = match hole.trim_end_matches(['=', ':']) {
            _ if hole.contains('|') => return self.pick(&hole.split('|').collect::<Vec<_>>()).into(),
            "rows" => return self.subquery(None, scope),
            "values" => return self.subquery(Some(same), scope),
            "scalar" => return self.scalar_subquery(own, scope),
            "self" => own,
            "narrow" => self.pick(&own.narrower()),
            "same" => same,
            "kin" => self.pick(&same.kin()),
            "num" => self.pick(&NUMBERS),
            "any" => self.pick(&ORDERED),
            name => Family::named(name).unwrap_or_else(|| panic!("The grammar has no hole {name}.")),
        };
        match hole.chars().last() {
            Some('=') => self.constant(family),
            Some(':') => self.column(family, scope),
            _ => self.value(family, scope, depth),
        }
    }
}
