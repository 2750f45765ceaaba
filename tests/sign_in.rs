//! Sessions that rest on a token, and the engine's limits for a server.

use std::time::Duration;

use futures::executor::block_on;
use lakewarden_engine::{ErrorClass, Outcome, Session};

use crate::lake::{Lake, lines};

const FAR_FUTURE: i64 = 4_102_444_800;

/// The new token's secret, id, principal and expiry.
fn create_token(session: &mut Session, clauses: &str) -> Vec<String> {
    let made = block_on(session.script(&format!("CREATE TOKEN {clauses}"))).unwrap();
    lines(&made[0])[0].split(' ').map(str::to_owned).collect()
}

#[test]
fn a_token_made_with_a_token_ends_and_is_revoked_with_it_unless_an_admin_made_it() {
    for (holder, is_bound) in [("ann", true), ("admin", false)] {
        let lake = Lake::new();
        lake.admin("CREATE USER ann");
        let sign_in = |token: &[String]| lake.engine.sign_in(&token[0], "default");
        let first = create_token(&mut lake.engine.session(holder, "default").unwrap(), "LIFETIME 7 DAYS");
        let second = create_token(&mut sign_in(&first).unwrap(), "LIFETIME 730 DAYS");
        let third = create_token(&mut sign_in(&second).unwrap(), "");
        let shorter = create_token(&mut sign_in(&third).unwrap(), "LIFETIME 1 DAY");
        assert_eq!([second[3] == first[3], third[3] == first[3]], [is_bound; 2], "{holder}");
        assert!(shorter[3] < first[3]);

        let sibling = create_token(&mut sign_in(&first).unwrap(), "");
        lake.admin(&format!("DROP TOKEN {}", sibling[1]));
        let open = sign_in(&shorter).unwrap();
        lake.admin(&format!("DROP TOKEN {}", first[1]));
        assert_eq!([second, third, shorter].map(|token| sign_in(&token).is_err()), [is_bound; 3], "{holder}");
        assert_eq!(open.check().is_err(), is_bound);
    }
}

#[test]
fn a_token_made_under_an_identity_providers_ends_with_it() {
    let lake = Lake::new();
    lake.admin("CREATE USER ann");
    let end = chrono::Utc::now() + chrono::TimeDelta::days(1);
    let token = create_token(&mut lake.engine.sign_in_until("ann", "default", end.timestamp()).unwrap(), "");
    assert_eq!(token[3], end.to_rfc3339_opts(chrono::SecondsFormat::Secs, true));
}

#[test]
fn an_identity_provider_cannot_vouch_for_the_built_in_admin() {
    let lake = Lake::new();
    lake.admin("CREATE USER ann; ALTER GROUP admins ADD USER ann");
    let signs_in = |name| lake.engine.sign_in_until(name, "default", FAR_FUTURE).is_ok();
    assert_eq!(["admin", "ADMIN", "ann"].map(signs_in), [false, false, true]);
}

#[test]
fn names_ignore_case_but_no_sign_passes_for_a_letter() {
    let lake = Lake::new();
    for (name, capitals, lookalike) in [
        ("kim", "KIM", "\u{212a}im"),
        ("åsa", "ÅSA", "\u{212b}sa"),
        ("ωμέγα", "ΩΜΈΓΑ", "\u{2126}μέγα"),
        ("θάνος", "ΘΆΝΟΣ", "\u{3f4}άνος"),
        ("sam", "SAM", "\u{17f}am"),
        ("ida", "IDA", "\u{130}da"),
        ("ilse", "ILSE", "\u{131}lse"),
        ("İpek", "İPEK", "Ipek"),
    ] {
        lake.admin(&format!("CREATE USER `{name}`"));
        let is_taken = |name: &str| {
            [
                lake.engine.sign_in_until(name, "default", FAR_FUTURE).is_ok(),
                lake.run(name, "SELECT 1").is_ok(),
                lake.run("admin", &format!("CREATE TOKEN FOR `{name}`")).is_ok(),
            ]
        };
        assert_eq!([is_taken(capitals), is_taken(lookalike)], [[true; 3], [false; 3]], "{name}");
    }
}

#[test]
fn a_session_ends_with_its_token_or_its_principal() {
    for (end, mend) in [
        ("DROP TOKEN $ID", None),
        ("ALTER USER ann DEACTIVATE", Some("ALTER USER ann ACTIVATE")),
        ("DROP USER ann; CREATE USER ann", None),
    ] {
        let lake = Lake::new();
        let row = lake.admin("CREATE USER ann; CREATE TOKEN FOR ann").concat();
        let words: Vec<_> = row.split(' ').collect();
        let mut session = lake.engine.sign_in(words[0], "default").unwrap();
        assert_eq!(session.principal(), "ann");
        lake.admin(&end.replace("$ID", words[1]));
        assert_eq!(block_on(session.script("SELECT 1")).unwrap_err().class, ErrorClass::Unauthenticated, "{end}");
        assert!(lake.engine.sign_in(words[0], "default").is_err(), "{end}");
        if let Some(mend) = mend {
            lake.admin(mend);
            assert_eq!(block_on(session.script("SELECT 1")).unwrap().len(), 1);
        }
    }
}

#[test]
fn a_statement_that_leaves_the_express_lane_gives_its_answer_and_its_turn_back() {
    let lake = Lake::new();
    let engine = lake.engine.clone().with_express_lane(Duration::ZERO, 1).unwrap();
    let mut session = engine.session("admin", "default").unwrap();
    let script = "CREATE TABLE t AS SELECT id FROM range(50000); INSERT INTO t SELECT * FROM t; SELECT count(DISTINCT id), count(*) FROM t";
    assert_eq!(crate::lake::lines(&block_on(session.script(script)).unwrap()[0]), ["50000 100000"]);
}

#[test]
fn the_time_limit_frees_the_turn_of_a_result_that_nobody_reads() {
    let lake = Lake::new();
    let engine = lake.engine.clone().with_express_lane(Duration::ZERO, 1).unwrap();
    let [mut stalled, mut next] = [(); 2].map(|()| engine.session("admin", "default").unwrap());
    stalled.set_time_limit(Some(Duration::from_secs(3)));
    let Ok(Outcome::Rows(rows)) = block_on(stalled.sql("SELECT * FROM range(1000000000000)")) else {
        panic!("a query gives rows")
    };
    assert_eq!(block_on(next.script("SELECT sum(id) FROM range(100000)")).unwrap().len(), 1);
    let rest: Result<Vec<_>, _> = block_on(futures::TryStreamExt::try_collect(rows));
    assert_eq!(rest.unwrap_err().class, ErrorClass::Cancelled);
}
