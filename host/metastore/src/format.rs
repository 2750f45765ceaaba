//! Creates a metastore, and brings an older one up to date.

use lakewarden_policies::*;

use crate::{Transaction, failure};

/// Each entry raises the format version by one. Released entries never change.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
    include_str!("../migrations/3.sql"),
    include_str!("../migrations/4.sql"),
    include_str!("../migrations/5.sql"),
];

/// The format that this build writes, kept in SQLite's `user_version`.
pub const FORMAT_VERSION: usize = MIGRATIONS.len();

pub(crate) fn version(transaction: &Transaction) -> Result<usize> {
    let found =
        transaction.rows("PRAGMA user_version", [], |row| row.get::<_, u32>(0))?.pop().unwrap_or_default() as usize;
    if found > FORMAT_VERSION {
        bail!(
            MetastoreError,
            "The metastore has format {found}, and this build reads up to {FORMAT_VERSION}. Upgrade Lakewarden."
        );
    }
    Ok(found)
}

pub(crate) fn migrate(transaction: &Transaction) -> Result<()> {
    let found = version(transaction)?;
    for migration in MIGRATIONS.iter().skip(found) {
        transaction.lock().connection()?.execute_batch(migration).map_err(failure)?;
    }
    if found == 0 {
        seed(transaction)?;
    }
    if found < 4 {
        transaction.objects()?.iter().try_for_each(|object| transaction.index_words(object))?;
        crate::system::create(transaction)?;
    }
    transaction.execute(&format!("PRAGMA user_version = {FORMAT_VERSION}"), []).map(drop)
}

fn seed(transaction: &Transaction) -> Result<()> {
    let built_in = MemoryFacts::default();
    for id in [ADMINS, ACCOUNT_USERS] {
        transaction.put_principal(&*built_in.principal(id)?)?;
    }
    for id in [METASTORE, DEFAULT_WORKSPACE] {
        transaction.put_object(&*built_in.object(id)?)?;
    }
    transaction.add_grant(DEFAULT_WORKSPACE, ACCOUNT_USERS, Grant::allow(Privilege::UseWorkspace))?;

    let admin = transaction.create_principal(Name::new("admin")?, PrincipalKind::User)?.id;
    transaction.add_member(ADMINS, admin)?;
    let mut parent = METASTORE;
    for (name, details) in [("main", Details::catalog()), ("default", Details::Schema)] {
        let object = Object::new(transaction.new_object_id()?, Some(parent), Name::new(name)?, admin, details);
        transaction.put_object(&object)?;
        parent = object.id;
    }
    Ok(())
}
