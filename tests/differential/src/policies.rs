//! The third judge: an expression as a row filter, a mask and the condition of a `DELETE`, against its value for each row.

use lakewarden_engine::Session;

use crate::answers::{Answer, Answers};
use crate::expressions::ROW;
use crate::grammar::Family;
use crate::report::{Comparison, Report};
use crate::round::{Round, run};
use crate::tables::{declarations, names};
use crate::tree::{Node, Sort};

const MASKS: usize = 12;

struct Judge<'a> {
    admin: &'a mut Session,
    unoptimized: &'a mut Session,
    /// She is bound by the policies.
    ann: Session,
}

/// Judges `size` conditions in three ways each, and some masks for each.
pub(crate) fn judge(round: &mut Round, size: usize, report: &mut Report) {
    let (columns, names) = (declarations(), names());
    let masked: String = (0..MASKS).map(|n| format!(", 'raw' AS m{n}")).collect();
    let mut script = format!(
        "CREATE USER ann; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO ann;
         CREATE TABLE pool AS SELECT * FROM t UNION ALL SELECT * FROM u;
         CREATE FUNCTION {ROW}({columns}) RETURN true;
         CREATE TABLE filtered ({columns}) PARTITIONED BY (b); INSERT INTO filtered SELECT * FROM t;
         CREATE TABLE twin ({columns}); CREATE TABLE masked AS SELECT *{masked} FROM t;
         ALTER TABLE filtered SET ROW FILTER {ROW} ON ({names}); ALTER TABLE twin SET ROW FILTER {ROW} ON ({names})"
    );
    for n in 0..MASKS {
        script += &format!(
            "; CREATE FUNCTION mask{n}(raw STRING, {columns}) RETURNS STRING RETURN raw;
             ALTER TABLE masked ALTER COLUMN m{n} SET MASK mask{n} USING COLUMNS ({names})"
        );
    }
    run(&mut round.optimized, &script);
    let Round { generator, optimized: admin, unoptimized, engine, .. } = round;
    let mut judge = Judge { admin, unoptimized, ann: engine.session("ann", "default").unwrap() };
    for _ in 0..size {
        let subqueries = u8::from(generator.one_in(4));
        let (condition, probe) = (generator.case(Some(Family::Bool), false, subqueries), generator.case(None, true, 0));
        let [filter, twin, delete] = judge.condition(&condition, &probe);
        for (position, (kind, found)) in
            [("policy: row filter", filter), ("policy: twin", twin), ("policy: delete", delete)].into_iter().enumerate()
        {
            let again = |smaller: &Node| judge.condition(smaller, &probe).into_iter().nth(position).unwrap();
            report.record(kind, &condition, found, again);
        }

        let masks: Vec<_> = (0..MASKS).map(|n| generator.case(None, false, u8::from(n == 0))).collect();
        for (mask, found) in masks.iter().zip(judge.masks(&masks.iter().collect::<Vec<_>>())) {
            report.record("policy: mask", mask, found, |smaller| judge.masks(&[smaller]).remove(0));
        }
    }
}

fn ids(ids: &[&str]) -> Answer {
    Answer::rows(ids.iter().map(|id| vec![Some((*id).to_owned())]).collect())
}

impl Judge<'_> {
    /// As a filter; as a filter on a twin with other hidden rows, under `probe`; and in a `DELETE`.
    fn condition(&mut self, condition: &Node, probe: &Node) -> [Comparison; 3] {
        let alike = |answer: Answer| [(); 3].map(|()| Comparison::new(condition, answer.clone(), answer.clone()));
        if condition.sort != Sort::Value(Family::Bool) {
            return alike(Answer::Invalid("not a condition".to_owned()));
        }
        let truths = match self.unoptimized.values(&[condition], "pool", false).remove(0) {
            Answer::Rows(truths) => truths,
            error => return alike(error),
        };
        // The ids of `t` have one digit.
        let select = |is_from_t: bool, holds: bool| {
            let rows = truths.iter().map(|row| (row[0].as_deref().unwrap(), row[1].as_deref() == Some("true")));
            rows.filter(|(id, is_true)| (id.len() == 1) == is_from_t && *is_true == holds)
                .map(|(id, _)| id)
                .collect::<Vec<_>>()
        };
        let (shown, others) = (select(true, true), select(false, false));
        let made = self.admin.ask(&format!(
            "CREATE OR REPLACE FUNCTION {ROW}({}) RETURN is_member('admins') OR {condition};
             INSERT OVERWRITE twin SELECT * FROM pool WHERE id IN ({})",
            declarations(),
            [&["0"], &*shown, &others].concat().join(", ")
        ));
        if !matches!(made, Answer::Rows(_)) {
            return [(); 3].map(|()| Comparison::new(condition, made.clone(), ids(&shown)));
        }
        let filter = Comparison::new(condition, self.ann.ask("SELECT CAST(id AS STRING) FROM filtered"), ids(&shown));

        let probe: Node = format!("CAST({probe} AS STRING) <> '1'").into();
        let twin = match (self.ann.kept(&probe, "twin"), self.ann.kept(&probe, "filtered")) {
            // A failure that only one has tells of its hidden rows.
            (Answer::Failed(why), rows @ Answer::Rows(_)) | (rows @ Answer::Rows(_), Answer::Failed(why)) => {
                Comparison::new(condition, Answer::Invalid(format!("{probe}: {why}")), rows)
            }
            (one, other) => Comparison::new(condition, one, other),
        };
        let left =
            self.admin.ask(&format!("DELETE FROM twin {ROW} WHERE {condition}; SELECT CAST(id AS STRING) FROM twin"));
        [filter, twin, Comparison::new(condition, left, ids(&others))]
    }

    fn masks(&mut self, masks: &[&Node]) -> Vec<Comparison> {
        let define = |(n, mask): (usize, &&Node)| {
            let body = mask.to_string().replace(&format!("{ROW}."), &format!("mask{n}."));
            let signature = format!("mask{n}(raw STRING, {}) RETURNS STRING", declarations());
            self.admin.ask(&format!("CREATE OR REPLACE FUNCTION {signature} RETURN CAST({body} AS STRING)"))
        };
        let made: Vec<_> = masks.iter().enumerate().map(define).collect();
        let columns: Vec<Node> = (0..masks.len()).map(|n| format!("m{n}").into()).collect();
        let got = self.ann.values(&columns.iter().collect::<Vec<_>>(), "masked", false);
        let got = made.into_iter().zip(got).map(|(made, got)| if matches!(made, Answer::Rows(_)) { got } else { made });
        let answers = got.zip(self.unoptimized.values(masks, "t", false));
        masks.iter().zip(answers).map(|(mask, (got, expected))| Comparison::new(mask, got, expected)).collect()
    }
}
