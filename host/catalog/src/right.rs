//! What an [`Authorized`](crate::Authorized) object may be used for.

use lakewarden_policies::Privilege;

pub trait Right {
    /// The privilege that it usually takes.
    const PRIVILEGE: Privilege;
    /// Those that are enough instead, for some statements or kinds of object.
    const ALTERNATIVES: &[Privilege];
}

macro_rules! rights {
    ($($(#[$doc:meta])* $right:ident = $privilege:ident $(| $other:ident)*;)+) => {$(
        $(#[$doc])*
        pub enum $right {}

        impl Right for $right {
            const PRIVILEGE: Privilege = Privilege::$privilege;
            const ALTERNATIVES: &[Privilege] = &[$(Privilege::$other),*];
        }
    )+};
}

rights! {
    /// Naming a table, a view or a function in a query.
    Read = Select | Execute;
    Modify = Modify;
    Refresh = Refresh;
    /// `OPTIMIZE`, `VACUUM`, `RESTORE` and `TRUNCATE`.
    Maintain = Modify | Refresh;
    /// One `ALTER`, for which the privilege was chosen by what it changes.
    Alter = Manage | Modify | ApplyTag;
    Manage = Manage;
    CreateTable = CreateTable;
    /// Managing the metastore itself.
    MetastoreAdmin = Manage;
    /// Managing principals and workspaces.
    AccountAdmin = Manage;
}
