//! What a new metastore starts with, and what an older one lacks.

use lakewarden_policies::*;

use crate::record::Record;
use crate::{Transaction, system};

/// `format` is the one that the metastore had. A new one has 0.
pub(crate) fn complete(transaction: &Transaction, format: usize) -> Result<()> {
    if format == 0 {
        seed(transaction)?;
    }
    if format < 4 {
        // Storing an object indexes its words.
        transaction.objects()?.into_iter().try_for_each(|object| transaction.put(Record::Object(object)))?;
        system::create(transaction)?;
    }
    if format < 5 {
        system::extend(transaction)?;
    }
    Ok(())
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
